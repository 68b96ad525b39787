"""The search behind `infer`."""
