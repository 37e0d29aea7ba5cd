"""Asks for what a virtual device lacks, and prints a line for each request that is refused."""

import ctypes

import torch

CALLS = [
    "cublasLtMatmulAlgoCheck",
    "cublasLtMatmulAlgoConfigGetAttribute",
    "cublasLtMatmulAlgoInit",
    "cublasSgeqrfBatched",
    "cublasSgetrfBatched",
    "cublasSgetrsBatched",
    "ncclCommGrow",
    "ncclCommResume",
    "ncclCommRevoke",
    "ncclCommSuspend",
    "ncclDevCommCreate",
    "ncclPutSignal",
    "ncclSignal",
    "ncclWaitSignal",
]
batch = torch.eye(4, device="cuda").repeat(32, 1, 1)
OPS = {
    "fft": lambda: torch.fft.fft(batch),
    "lu": lambda: torch.linalg.lu_factor(batch),
    "qr": lambda: torch.geqrf(batch),
    "cholesky": lambda: torch.linalg.cholesky(batch[0]),
    "sparse": lambda: batch[0].cpu().to_sparse_csr().cuda() @ batch[0],
}

for name in CALLS:
    if getattr(ctypes.CDLL(None), name)(*[ctypes.c_void_p()] * 12) != 0:
        print("refused", name)
for name, op in OPS.items():
    try:
        op()
    except RuntimeError:
        print("refused", name)
print("then", batch.sum().item())
