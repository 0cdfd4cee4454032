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

func (l *Limit) take() bool {
	if l == nil {
		return true
	}
	select {
	case l.slots <- struct{}{}:
		return true
	default:
		return false
	}
}

func (l *Limit) release() {
	if l != nil {
		<-l.slots
	}
}
