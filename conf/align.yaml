defaults:
  - command
  - _self_
  - precision: null  # 32-true on a CPU, and auto on a GPU.

checkpoint: ???
audio: ???
text: ???
format: ctm
head: auto
min_score: null  # 0.5 for a manifest.
device: auto

hydra:
  help:
    template: |
      Finds when each word of a recording's known text is said. The formats are ctm, json, srt, vtt and manifest.

      Examples:
        python -m asr_app.align checkpoint=runs/mine audio=talk.wav text=talk.txt format=srt > talk.srt
        python -m asr_app.align checkpoint=runs/mine audio=book.mp3 text=book.txt format=manifest > book.jsonl

      Keys (docs/config.md explains them):

      $CONFIG
