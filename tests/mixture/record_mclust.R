# Writes mclust_families.json: each family's fit to iris, by EM from the species.
#   Rscript tests/mixture/record_mclust.R iris.csv > tests/mixture/mclust_families.json
# iris.csv is scikit-learn's copy, with a header and the species last.
suppressMessages(library(mclust))
table <- read.csv(commandArgs(TRUE)[1])
X <- as.matrix(table[, 1:4])
control <- emControl(tol = c(1e-13, 1e-13))
rows <- sapply(mclust.options("emModelNames"), function(name) {
  fit <- me(data = X, modelName = name, z = unmap(table[, 5]), control = control)
  sprintf('  "%s": {"log_likelihood": %.6f, "n_parameters": %d}',
          name, fit$loglik, as.integer(nMclustParams(name, 4, 3)))
})
cat("{\n", paste(rows, collapse = ",\n"), "\n}\n", sep = "")
