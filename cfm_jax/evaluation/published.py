"""CFMNet's own PSNR and SSIM, from Tables I, II and III of its paper."""

_SIGMAS = (15, 25, 50, 75)
_TABLES = {
    ("paper", "set12"): ((33.16, 0.9113), (30.86, 0.8741), (27.80, 0.8053), (26.02, 0.7527)),
    ("paper", "bsd68"): ((31.88, 0.9003), (29.45, 0.8431), (26.56, 0.7412), (25.07, 0.6745)),
    ("paper", "urban100_gray"): (
        (33.18, 0.9378),
        (30.79, 0.9063),
        (27.56, 0.8396),
        (25.98, 0.7933),
    ),
    ("paper", "cbsd68"): ((34.26, 0.9376), (31.64, 0.8969), (28.46, 0.8149), (26.79, 0.7532)),
    ("paper", "kodak24"): ((35.09, 0.9301), (32.69, 0.8927), (29.64, 0.8195), (27.98, 0.7656)),
    ("paper", "mcmaster"): ((35.23, 0.9336), (32.98, 0.9043), (29.99, 0.8453), (28.23, 0.7987)),
    ("paper", "urban100"): ((34.57, 0.9512), (32.33, 0.9282), (29.30, 0.8804), (27.47, 0.8384)),
    ("variant", "cbsd68"): ((38.25, 0.9719), (35.36, 0.9506), (31.76, 0.9009), (29.85, 0.8583)),
    ("variant", "kodak24"): ((38.76, 0.9641), (36.20, 0.9431), (32.91, 0.8974), (31.09, 0.8590)),
    ("variant", "mcmaster"): ((38.52, 0.9617), (36.30, 0.9444), (33.29, 0.9089), (31.54, 0.8790)),
    ("variant", "urban100"): ((38.01, 0.9738), (35.59, 0.9595), (32.53, 0.9308), (30.77, 0.9066)),
}


def published(protocol: str, dataset: str, sigma: float | None) -> tuple[float, float] | None:
    """The paper's (PSNR, SSIM), if it gives them."""
    table: dict[float | None, tuple[float, float]]
    table = dict(zip(_SIGMAS, _TABLES.get((protocol, dataset), ()), strict=False))
    return table.get(sigma)
