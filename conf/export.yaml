defaults:
  - command
  - _self_

checkpoint: ???
out: ???
target: sherpa-onnx  # Or, for Parakeet, onnx-asr or transformers.
streaming: false
quantize: null  # Or int8.

hydra:
  help:
    template: |
      Writes a checkpoint's model as the files that sherpa-onnx, onnx-asr or transformers loads.

      Examples:
        python -m asr_app.export checkpoint=runs/mine out=mine-onnx
        python -m asr_app.export checkpoint=runs/streaming out=live-onnx streaming=true quantize=int8
        python -m asr_app.export checkpoint=runs/tuned out=tuned-onnx target=onnx-asr quantize=int8
        python -m asr_app.export checkpoint=runs/tuned out=tuned target=transformers

      Keys:

      $CONFIG
