telemetry:
  project: clinic
  redact: [patient_id]
logger:
  otel:
    endpoint: https://collector.example.com:4318
