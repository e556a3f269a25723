defaults:
  - command
  - inference
  - _self_
  - precision: null  # 32-true on a CPU, and auto on a GPU.
  - decoding: null

audio: ???
format: text
min_score: null  # For format=manifest, where null is 0.8.
channels: mix  # Or separate, for one speaker on each.

# For audio=-, a live stream from standard input.
sample_rate: null  # Of 16-bit mono samples with no header.
endpoint:
  silence_seconds: 1.0
  max_seconds: 20.0

hydra:
  help:
    template: |
      Writes down what is said in audio files. The formats are text, json, srt, vtt, ctm and manifest.

      Examples:
        python -m asr_app.transcribe checkpoint=runs/mine audio=call.wav
        python -m asr_app.transcribe checkpoint=runs/mine audio=recordings format=srt out=subtitles
        python -m asr_app.transcribe checkpoint=runs/mine audio=call.wav 'decoding.hotwords=[pittsburgh,new york]'
        python -m asr_app.transcribe checkpoint=runs/mine audio=untranscribed format=manifest out=labels.jsonl
        arecord -q -f S16_LE -r 16000 | python -m asr_app.transcribe checkpoint=runs/mine audio=-

      Keys (set with section.key=value; docs/config.md explains them):

      $CONFIG
