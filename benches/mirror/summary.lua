-- wrk's own report rounds its figures, so this adds them in full.
function done(summary)
  local e = summary.errors
  print(string.format('{"seconds": %f, "requests": %d, "bytes": %d, "errors": %d}',
    summary.duration / 1e6, summary.requests, summary.bytes,
    e.connect + e.read + e.write + e.status + e.timeout))
end
