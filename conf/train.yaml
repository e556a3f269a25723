defaults:
  - command
  - _self_
  - decoding_defaults
  - data: files
  - model: small
  - loss: fused
  - optimizer: adamw
  - precision: auto
  - trainer: default
  - decoding: auto
  - wer: auto
  - logger: tensorboard
  - callbacks: none
  - experiment: null

run_dir: runs/${now:%Y-%m-%d_%H-%M-%S}
seed: 0
init_from: null
init_tokenizer: keep

text:
  case: lower
  punctuation: remove
  tags: remove
  language: null

tokenizer:
  kind: char
  vocab_size: 256
  model: null
  styled: null

batch:
  max_seconds: 32
  max_cells: 1000000

augmentation:
  rooms: null
  room_probability: 0.3
  noise: null
  noise_probability: 0.5
  noise_snr: [0.0, 20.0]
  gain: 0.0
  join_probability: 0.0
  speeds: [0.9, 1.0, 1.1]
  stretch: 0.0
  warp_bins: 0.0
  equalization: 0.0
  mix_probability: 0.0
  mix_share: 0.4
  frequency_masks: 2
  frequency_width: 15
  time_masks_per_second: 1.0
  time_width: 12

guard:
  clip_norm: 5.0
  max_loss: null
  min_loss: null
  max_skips: 50
  min_loss_scale: 0.01

hydra:
  help:
    template: |
      Trains a transducer, and scores it if there is a test set.

      Examples:
        python -m asr_app.train                                  the built-in demo
        python -m asr_app.train data.train=train.jsonl data.test=test.jsonl run_dir=runs/mine
        python -m asr_app.train experiment=an4 data.root=an4 run_dir=runs/an4
        python -m asr_app.train data.train=train.jsonl model=medium precision=bf16-mixed trainer=ddp
        python -m asr_app.train data.train=new.jsonl init_from=runs/mine run_dir=runs/tuned
        python -m asr_app.train data.train=recordings init_from=hf://facebook/wav2vec2-base-960h
        python -m asr_app.train data.train=train.jsonl logger=csv callbacks=early_stopping

      With no data it trains experiment=demo; the defaults below are those for your own data.
      The same command with the same run_dir resumes.

      Groups (choose with group=option):

      $APP_CONFIG_GROUPS
      Keys (set with section.key=value; docs/config.md explains them):

      $CONFIG
