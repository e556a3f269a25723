device: auto
