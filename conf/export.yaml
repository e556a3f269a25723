defaults:
  - command
  - _self_

checkpoint: ???
out: ???

hydra:
  help:
    template: |
      Writes a checkpoint's model as ONNX files that sherpa-onnx loads as an offline transducer.

      Examples:
        python -m asr_app.export checkpoint=runs/mine out=mine-onnx

      Keys:

      $CONFIG
