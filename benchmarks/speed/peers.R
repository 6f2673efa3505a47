# Usage: Rscript peers.R TASK DIRECTORY SETTING
# Reads arrays of doubles from DIRECTORY; prints the task's seconds, then its answer.
arguments <- commandArgs(trailingOnly = TRUE)
task <- arguments[1]
setting <- arguments[3]

read_array <- function(name) {
  path <- file.path(arguments[2], name)
  if (file.exists(path)) readBin(path, "double", file.size(path) / 8)
}
need <- function(package) {
  if (!suppressMessages(require(package, character.only = TRUE))) quit(status = 3)
}

y <- read_array("y")
fold <- read_array("fold")
x <- matrix(read_array("x"), nrow = length(y), byrow = TRUE)

if (task == "step") {
  train <- data.frame(y, x)[fold != 1, ]
  columns <- names(train)[-1]
  # One fold is timed; the others cost the same.
  seconds <- max(fold) * system.time(
    fit <- step(lm(y ~ 1, train), reformulate(columns), direction = "forward",
                k = log(nrow(train)), trace = 0)
  )[["elapsed"]]
  answer <- as.numeric(columns %in% labels(terms(fit)))
} else {
  need("glmnet")
  parallel <- grepl("parallel", setting)
  if (parallel) {
    need("doParallel")
    registerDoParallel(cores = 2)
  }
  if (grepl("sparse", setting)) x <- Matrix(x, sparse = TRUE)
  weights <- read_array("weights")
  penalties <- read_array("penalties")
  seconds <- system.time(
    fit <- cv.glmnet(x, y, weights, family = task, lambda = penalties, foldid = fold,
                     parallel = parallel)
  )[["elapsed"]]
  answer <- fit$cvm
}
cat(sprintf("%.17g", c(seconds, answer)))
