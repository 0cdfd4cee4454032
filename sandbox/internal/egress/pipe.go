package egress

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	pipeSize     = 512 << 10
	maxIdlePipes = 4
)

var errNoPipe = errors.New("no pipe can be made")

type pipe struct{ readEnd, writeEnd int }

func (p pipe) close() {
	// Closing a pipe cannot fail.
	_ = unix.Close(p.readEnd)
	_ = unix.Close(p.writeEnd)
}

// A pipePool keeps a few empty pipes for splice.
type pipePool struct {
	mu   sync.Mutex
	idle []pipe
}

// get returns an empty pipe. Its error matches errNoPipe.
func (pool *pipePool) get() (pipe, error) {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	if last := len(pool.idle) - 1; last >= 0 {
		p := pool.idle[last]
		pool.idle = pool.idle[:last]
		return p, nil
	}
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return pipe{}, errors.Join(errNoPipe, err)
	}
	// A pipe that may not grow is only slower.
	_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, pipeSize)
	return pipe{ends[0], ends[1]}, nil
}

// put takes back an empty pipe.
func (pool *pipePool) put(p pipe) {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	if len(pool.idle) == maxIdlePipes {
		p.close()
		return
	}
	pool.idle = append(pool.idle, p)
}

func (pool *pipePool) close() {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	for _, p := range pool.idle {
		p.close()
	}
	pool.idle = nil
}
