package intercept

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"

	"golang.org/x/net/bpf"

	"github.com/cordon/cordon/sandbox/internal/egress/sockets"
	"github.com/cordon/cordon/sandbox/internal/egress/task"
)

// The tests of package egress run this package against the kernel.

func TestRepeatedSYNIsOneAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := newInterceptor(Config{Tasks: task.NewGroup(nil)})
		attempts := make(chan Attempt, 3)
		go func() {
			for attempt, err := i.Accept(); err == nil; attempt, err = i.Accept() {
				attempts <- attempt
			}
		}()
		defer i.Close()
		wantAttempts := func(want int) {
			t.Helper()
			id := attemptID{netip.MustParseAddrPort("127.0.0.1:999"), netip.MustParseAddrPort("192.0.2.1:7"), 1}
			i.offer(&rawSocket{}, syn{attemptID: id})
			synctest.Wait()
			if len(attempts) != want {
				t.Fatalf("%d attempts, want %d", len(attempts), want)
			}
		}
		wantAttempts(1)
		wantAttempts(1)
		// The reset cannot be sent, so the client's next SYN has to be judged again.
		(<-attempts).Close()
		wantAttempts(1)
	})
}

// keeps runs f on a TCP header. Package bpf's machine has no mark and no IP header, so those loads become constants.
func keeps(t *testing.T, f filter, flags byte, mark uint32, to netip.Addr) bool {
	for i, instruction := range f {
		switch instruction {
		case bpf.LoadExtension{Num: bpf.ExtMark}:
			f[i] = bpf.LoadConstant{Val: mark}
		case bpf.LoadAbsolute{Off: ipHeader + ipv4Destination, Size: 4},
			bpf.LoadAbsolute{Off: ipHeader + ipv6Destination, Size: 4}:
			f[i] = bpf.LoadConstant{Val: binary.BigEndian.Uint32(to.AsSlice())}
		}
	}
	packet := make([]byte, tcpMinHeader)
	packet[tcpFlags] = flags
	if to.Is4() {
		packet = slices.Concat([]byte{0x46}, make([]byte, 23), packet) // This IP header has 4 bytes of options.
	}
	machine, err := bpf.NewVM(f)
	if err != nil {
		t.Fatal(err)
	}
	kept, err := machine.Run(packet)
	if err != nil {
		t.Fatal(err)
	}
	return kept != 0
}

func TestFilters(t *testing.T) {
	fakeIPs := netip.MustParsePrefix("127.128.0.0/9")
	for _, flags := range []byte{flagSYN, flagSYN | flagACK, flagACK, flagRST} {
		for _, mark := range []uint32{0, gateMark} {
			isJobsSYN := flags == flagSYN && mark == 0
			if got := keeps(t, listenerFilter(), flags, mark, netip.Addr{}); got == isJobsSYN {
				t.Errorf("listener, flags %#x, mark %#x: kept is %v", flags, mark, got)
			}
			for text, isOutside := range map[string]bool{
				"192.0.2.1": true, "126.255.255.255": true, "127.128.0.1": true, "127.255.0.1": true,
				"2001:db8::1": true,
				"127.0.0.1":   false, "127.127.255.255": false, "::1": false,
			} {
				to := netip.MustParseAddr(text)
				if got := keeps(t, rawFilter(sockets.Domain(to), fakeIPs), flags, mark, to); got != (isJobsSYN &&
					isOutside) {
					t.Errorf("%s, flags %#x, mark %#x: kept is %v", to, flags, mark, got)
				}
			}
		}
	}
}

func FuzzSYN(f *testing.F) {
	f.Add([]byte("E\x00\x00\x28\x00\x00@\x00@\x06\x00\x00\x7f\x00\x00\x01\xc0\x00\x02\x01" +
		"\x8e8\x00P\x9b\xa6\xd5P\x00\x00\x00\x00\x50\x02\xff\xd7A1\x00\x00"))
	f.Fuzz(func(t *testing.T, packet []byte) {
		s, ok := parseIPv4SYN(packet)
		if !ok {
			return
		}
		setChecksum(s.from.Addr(), s.to.Addr(), s.header)
		if again, ok := parseSYN(s.from.Addr(), s.to.Addr(), s.header); !ok || again.attemptID != s.attemptID {
			t.Errorf("%+v would be replayed as %+v", s, again)
		}
	})
}
