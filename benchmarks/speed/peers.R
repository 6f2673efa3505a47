# Usage: Rscript peers.R DIRECTORY TASK SETTING
# Reads arrays of doubles from DIRECTORY; prints the task's seconds, then its answer.
arguments <- commandArgs(trailingOnly = TRUE)
task <- arguments[2]
setting <- arguments[3]

read_array <- function(name) {
  path <- file.path(arguments[1], name)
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
} else if (task == "coxph") {
  need("survival")
  rows <- data.frame(y, event = read_array("event"), x)
  seconds <- system.time(
    answer <- sapply(sort(unique(fold)), function(held_out) {
      coef(coxph(Surv(y, event) ~ ., rows[fold != held_out, ], timefix = FALSE))[1]
    })
  )[["elapsed"]]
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
  if (task == "nested") {
    answer <- 0
    seconds <- system.time(for (held_out in unique(fold)) {
      train <- fold != held_out
      fit <- cv.glmnet(x[train, ], y[train], weights[train], family = "poisson", nfolds = 5,
                       nlambda = 50, parallel = parallel)
      mean <- predict(fit, x[!train, ], s = "lambda.min", type = "response")
      answer <- answer + sum(poisson()$dev.resids(y[!train], mean, weights[!train])) / sum(weights)
    })[["elapsed"]]
  } else {
    seconds <- system.time(
      fit <- cv.glmnet(x, y, weights, family = task, lambda = penalties, foldid = fold,
                       parallel = parallel)
    )[["elapsed"]]
    answer <- fit$cvm
  }
}
cat(sprintf("%.17g", c(seconds, answer)))
