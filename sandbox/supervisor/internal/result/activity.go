package result

// A Program is one that a job has executed. supervisor.Program is its public form.
type Program struct {
	Path  string
	Count int64
}

// A Host is one that a job has tried to reach. supervisor.Host is its public form, and documents the fields.
type Host struct {
	Host                     string
	Port                     uint16
	Status, Reason           string
	Count                    int64
	BytesSent, BytesReceived int64
}
