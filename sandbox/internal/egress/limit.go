package egress

// A Quota is a further cap on connections, which the gates of several sessions share.
type Quota interface {
	// Take counts a connection without waiting, or says why there is no room for it.
	Take() error
	Release()
}

// A Limit caps the connections of the gates that share it. The nil Limit caps nothing.
type Limit struct {
	// Either may be nil.
	slots chan struct{}
	quota Quota
}

// NewLimit returns a cap of n connections, or none for 0.
func NewLimit(n int) *Limit { return NewLimitWithin(n, nil) }

// NewLimitWithin is NewLimit for connections that also count against a quota, which may be nil.
func NewLimitWithin(n int, quota Quota) *Limit {
	l := &Limit{quota: quota}
	if n > 0 {
		l.slots = make(chan struct{}, n)
	}
	return l
}

// take takes a slot without waiting, or returns a refusal.
func (l *Limit) take() error {
	if l == nil {
		return nil
	}
	if l.quota != nil {
		if err := l.quota.Take(); err != nil {
			return &refusal{reason: TooMany, detail: err.Error()}
		}
	}
	if l.slots == nil {
		return nil
	}
	select {
	case l.slots <- struct{}{}:
		return nil
	default:
		l.releaseQuota()
		return &refusal{reason: TooMany}
	}
}

func (l *Limit) release() {
	if l == nil {
		return
	}
	if l.slots != nil {
		<-l.slots
	}
	l.releaseQuota()
}

func (l *Limit) releaseQuota() {
	if l.quota != nil {
		l.quota.Release()
	}
}
