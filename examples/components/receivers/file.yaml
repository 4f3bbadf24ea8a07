# Sends dumps such as dumps/checkout-17.pb.gz as they appear, each under the service in its name.
receivers:
  file:
    include: [dumps/*.pb.gz]
    name_labels: '^(?<service_name>[a-z]+)-'
    watch: true
processors:
  delta:
exporters:
  pyroscope:
    endpoint: http://localhost:4040
service:
  pipelines:
    profiles:
      receivers: [file]
      processors: [delta]
      exporters: [pyroscope]
