"""How far to trust a result: the confidence network, its calibration and its overlay."""
