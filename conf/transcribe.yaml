defaults:
  - command
  - inference
  - _self_
  - precision: null  # 32-true on a CPU, and auto on a GPU.
  - decoding: null

audio: ???
format: text

hydra:
  help:
    template: |
      Writes down what is said in audio files. The formats are text, json, srt, vtt and ctm.

      Examples:
        python -m asr_app.transcribe checkpoint=runs/mine audio=call.wav
        python -m asr_app.transcribe checkpoint=runs/mine audio=recordings format=srt out=subtitles
        python -m asr_app.transcribe checkpoint=runs/mine audio=call.wav 'decoding.hotwords=[pittsburgh,new york]'

      Keys (set with section.key=value; docs/config.md explains them):

      $CONFIG
