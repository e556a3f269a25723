kind: full
ctc_weight: 0.5
fastemit_lambda: 0.0
delay_penalty: 0.0
