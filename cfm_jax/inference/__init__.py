"""From any image to its denoised twin: scaling, tiling, and the one compiled graph."""
