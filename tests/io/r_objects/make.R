# Writes the files of this folder: Rscript make.R
counts <- matrix(c(10L, 3L, 5L, 0L, 4L, 70L), 3, dimnames = list(c("CD3E", "HLA-DRA", "LYZ"), c("001", "b")))
frame <- as.data.frame(counts)
saveRDS(counts, "matrix.rds")
saveRDS(frame, "frame.rds", compress = "xz")
saveRDS(Matrix::Matrix(counts, sparse = TRUE), "sparse.rds")
tibble <- data.frame(gene = factor(rownames(counts)), frame, check.names = FALSE, row.names = NULL)
saveRDS(structure(tibble, class = c("tbl_df", "tbl", "data.frame")), "tibble.rds")
saveRDS(rbind(tibble[1, ], tibble)[2:4, ], "filtered.rds")
saveRDS(list(abundance = counts / 3, counts = counts, length = counts + 900, countsFromAbundance = "no"), "tximport.rds")
note <- "made today"
save(counts, note, file = "workspace.RData")
thirds <- counts / 3
save(counts, thirds, file = "two.rda")
saveRDS(replace(counts, 1, NA), "missing.rds")
saveRDS(cbind(frame, frame), "repeated.rds")
saveRDS(unname(counts), "nameless.rds")
saveRDS(setClass("Experiment", representation(n = "numeric"))(n = 1), "s4.rds")
