package supervisor

import (
	"bytes"
	"math/rand/v2"
	"os"
	"testing"
)

func TestSpoolKeepsTheHeadAndTheLatest(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		s := &spool{dir: t.TempDir(), capacity: 2 + random.Int64N(300)}
		var all []byte
		for range random.IntN(8) {
			part := make([]byte, random.IntN(200))
			for i := range part {
				part[i] = byte(random.Uint32())
			}
			all = append(all, part...)
			_, _ = s.Write(part)
		}
		want := all
		if head := s.capacity / 2; int64(len(all)) > s.capacity {
			want = append(bytes.Clone(all[:head]), all[int64(len(all))-(s.capacity-head):]...)
		}
		var got []byte
		for offset := int64(0); offset < int64(len(all)); {
			page, from, err := s.read(offset, 1+random.Int64N(90))
			if err != nil || !bytes.HasPrefix(all[from:], page) {
				t.Fatalf("at %d: %v", from, err)
			}
			got, offset = append(got, page...), from+int64(len(page))
		}
		if names, _ := os.ReadDir(s.dir); !bytes.Equal(got, want) || len(names) > 0 {
			t.Fatalf("%d bytes in a spool of %d: read %d, and left %v", len(all), s.capacity, len(got), names)
		}
		s.close()
	}
}

func TestSpoolThatCannotWriteSaysSo(t *testing.T) {
	s := &spool{dir: os.DevNull + "/x", capacity: 1 << 20}
	for _, size := range []int{10, spoolMemory} {
		if n, err := s.Write(make([]byte, size)); n != size || err != nil {
			t.Fatalf("the job would have failed: %v", err)
		}
	}
	if page, _, err := s.read(0, 100); len(page) != 10 || err != nil {
		t.Errorf("the start: %d bytes, %v", len(page), err)
	}
	if _, _, err := s.read(10, 100); err == nil {
		t.Error("the loss is not reported")
	}
}
