name: auto
# For the loss scaler, which only 16-mixed has.
init_scale: 65536
growth_interval: 2000
