package supervisor

// A Program is one that a command has executed, under audit.execs.
type Program struct {
	// Path is the program as it was named, made absolute. Symlinks in it are not resolved.
	Path  string `json:"path"`
	Count int64  `json:"count"`
}

// A Host sums up a command's connections to one port of one host that had the same outcome.
type Host struct {
	Host string `json:"host"`
	// Port is 0 for a name that was refused when it was looked up.
	Port uint16 `json:"port,omitempty"`
	// Status is allowed, denied, or failed for a host that was allowed and could not be reached.
	Status string `json:"status"`
	// Reason says why it was denied, as in the log.
	Reason string `json:"reason,omitempty"`
	// Count is the number of connections, or of refused lookups and requests.
	Count         int64 `json:"count"`
	BytesSent     int64 `json:"bytes_sent"`
	BytesReceived int64 `json:"bytes_received"`
}

// convertEach returns nil for an empty list.
func convertEach[From, To any](from []From, convert func(From) To) (to []To) {
	for _, item := range from {
		to = append(to, convert(item))
	}
	return to
}
