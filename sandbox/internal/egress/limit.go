package egress

// A Limit caps the connections of the gates that share it. The nil Limit caps nothing.
type Limit struct{ slots chan struct{} }

// NewLimit returns a cap of n connections, or none for 0.
func NewLimit(n int) *Limit {
	if n <= 0 {
		return nil
	}
	return &Limit{make(chan struct{}, n)}
}

// take takes a slot without waiting, or returns a refusal.
func (l *Limit) take() error {
	if l == nil {
		return nil
	}
	select {
	case l.slots <- struct{}{}:
		return nil
	default:
		return &refusal{reason: TooMany}
	}
}

func (l *Limit) release() {
	if l != nil {
		<-l.slots
	}
}
