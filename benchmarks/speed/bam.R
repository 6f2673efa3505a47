# Usage: Rscript bam.R DIRECTORY FORMULA THREADS
# Prints the seconds for all the folds of rows.csv, then the Poisson deviance per unit of exposure.
arguments <- commandArgs(trailingOnly = TRUE)
if (!suppressMessages(require(mgcv))) quit(status = 3)
rows <- read.csv(file.path(arguments[1], "rows.csv"), stringsAsFactors = TRUE)

deviance <- 0
seconds <- system.time(for (held_out in unique(rows$fold)) {
  fit <- bam(as.formula(arguments[2]), poisson, rows[rows$fold != held_out, ], discrete = TRUE,
             nthreads = as.integer(arguments[3]), drop.unused.levels = FALSE)
  test <- rows[rows$fold == held_out, ]
  deviance <- deviance + sum(poisson()$dev.resids(test$nclaims, predict(fit, test, "response"), 1))
})[["elapsed"]]
cat(sprintf("%.17g", c(seconds, deviance / sum(rows$expo))))
