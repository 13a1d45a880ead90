"""Operations on images: smoothing, denoising, resampling and motion."""
