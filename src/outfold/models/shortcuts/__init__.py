"""Fast routes to the fold fits of linear models. Each equals refitting or steps aside."""
