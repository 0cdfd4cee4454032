package main

import (
	"errors"
	"fmt"
	"io"
	"os/exec"
	"time"
)

const (
	streamBytes = 1 << 30
	maxStreams  = 5
	// lookEvery is the number of bytes between two measurements of memory during a stream.
	lookEvery = 64 << 20
)

func throughput(l *lab, r *report) error {
	source := []string{"head", "-c", fmt.Sprint(streamBytes), "/dev/zero"}
	confined := func() *exec.Cmd { return l.cordonRun(l.workspace, append([]string{"--"}, source...)...) }
	inside := &contender{name: "1 GiB through `cordon run`", ours: true, once: func() (time.Duration, error) {
		return l.drain(confined(), nil)
	}}
	bare := &contender{name: "1 GiB through a plain pipe", once: func() (time.Duration, error) {
		return l.drain(l.command(l.workspace, source...), nil)
	}}
	if err := alternate(r, l.longRounds(maxStreams), inside, bare); err != nil {
		return err
	}
	r.compare(inside, bare)

	// Measuring memory takes time, so it uses a stream that is not timed.
	var peak int64
	_, err := l.drain(confined(), func(pid int) error {
		now, err := footprintOf(pid)
		peak = max(peak, now.bytes)
		return err
	})
	r.size("PSS of all processes, while 1 GiB passes through `cordon run`", peak)
	return err
}

// drain times a whole process while reading its output. If look is not nil, drain calls it after every lookEvery bytes.
func (l *lab) drain(cmd *exec.Cmd, look func(pid int) error) (time.Duration, error) {
	output, err := cmd.StdoutPipe()
	if err != nil {
		return 0, err
	}
	buffer := make([]byte, 1<<20)
	start := time.Now()
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	var total, n int
	for nextLook := lookEvery; err == nil; total += n {
		if look != nil && total >= nextLook && nextLook < streamBytes {
			nextLook += lookEvery
			err = look(cmd.Process.Pid)
			if err != nil {
				break
			}
		}
		n, err = output.Read(buffer)
	}
	output.Close()
	if errors.Is(err, io.EOF) {
		err = nil
	}
	err = errors.Join(err, l.explain(cmd, cmd.Wait()))
	if err == nil && total != streamBytes {
		err = fmt.Errorf("%d bytes came, of %d", total, streamBytes)
	}
	return time.Since(start), err
}
