"""What the LightGBM and XGBoost adapters share. Nothing here imports either library."""
