defaults:
  - command
  - inference
  - _self_
  - data: files
  - precision: null  # 32-true on a CPU, and auto on a GPU.
  - decoding: null
  - wer: auto

checkpoint: null
hypotheses: null  # In place of a checkpoint.
baseline: null
report: null
scoring: plain  # Or whisper, or exact.
streaming: false  # True scores through streams.

report_options:
  audio_minutes: null  # To put into the page.
  absolute_paths: false

text:  # For `hypotheses`. Null is training's default.
  case: null
  punctuation: null
  tags: null
  language: null

batch:
  max_cells: 1000000

hydra:
  help:
    template: |
      Prints the word, character and sentence error rates of a checkpoint, or of another system's output.

      Examples:
        python -m asr_app.evaluate checkpoint=runs/mine                  on the run's own test set
        python -m asr_app.evaluate checkpoint=runs/mine data.test=other.jsonl scoring=exact
        python -m asr_app.evaluate checkpoint=runs/mine 'data.test=[a.csv,b.csv]' out=results report=errors.html
        python -m asr_app.evaluate checkpoint=runs/mine/checkpoints/last.ckpt precision=16-true wer=gpu
        python -m asr_app.evaluate hypotheses=theirs.txt data.test=test.jsonl baseline=results

      Keys (set with section.key=value; docs/config.md explains them):

      $CONFIG
