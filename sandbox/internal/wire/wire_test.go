package wire

import (
	"bytes"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func FuzzDecodeProgram(f *testing.F) {
	f.Add([]byte("/\x00sh\x00sh\x00\x00\xff\x00A=1\x00"), 3)
	f.Add([]byte("\x00\x00"), 1)
	f.Fuzz(func(t *testing.T, body []byte, argc int) {
		p, err := DecodeProgram(body, argc)
		if err != nil {
			return
		}
		// The C code walks the strings by these counts, so they must account for every byte.
		if again, err := p.Encode(); err != nil || !bytes.Equal(again, body) || len(p.Args) != argc {
			t.Errorf("%q came back as %q (%v)", body, again, err)
		}
	})
}

func TestLargeRequestKeepsItsDescriptors(t *testing.T) {
	owner, file, err := Pair()
	if err != nil {
		t.Fatal(err)
	}
	defer owner.Close()
	defer file.Close()
	init, err := NewConn(file)
	if err != nil {
		t.Fatal(err)
	}
	defer init.Close()

	sent := []Request{{Op: OpSpawn, Job: 1, Body: bytes.Repeat([]byte("x"), 2<<20), FDs: []int{1, 2}}, {Op: OpSignalAll, Job: 2, Arg: 9}}
	go func() {
		for _, r := range sent {
			if err := owner.Send(r); err != nil {
				t.Error(err)
			}
		}
	}()
	for _, want := range sent {
		got, err := init.Receive()
		if err != nil || got.Job != want.Job || got.Arg != want.Arg || !slices.Equal(got.Body, want.Body) || len(got.FDs) != len(want.FDs) {
			t.Errorf("job %d came as %d, with %d bytes and %d descriptors (%v)", want.Job, got.Job, len(got.Body), len(got.FDs), err)
		}
		for _, fd := range got.FDs {
			unix.Close(fd)
		}
	}
}
