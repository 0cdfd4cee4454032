package hint

import "testing"

func TestRefusedOperations(t *testing.T) {
	t.Parallel()
	need(t, "python3", "node")
	f := newFixture(t)
	f.write("ws/file", "", 0o644)
	f.write("ws/raw.py", "import socket\nsocket.socket(socket.AF_INET, socket.SOCK_RAW, 1)\n", 0o644)
	f.write("ws/owner.py", "import os\nos.chown('file', 1234, 1234)\n", 0o644)
	f.write("ws/log", "mknod: node: Operation not permitted\n", 0o644)
	refused, singleUser := Hint{Kind: SyscallRefused}, Hint{Kind: SingleUser}
	f.wantFromScripts([]row{
		{"unshare --net true", refused},
		{"mount -t tmpfs none $DIR/ws", refused},
		{"chroot . true", refused},
		{"mknod node c 1 3", refused},
		{"python3 raw.py", refused},
		{"chown 1234 file", singleUser},
		{"chgrp 1234 file", singleUser},
		{"python3 owner.py", singleUser},
		{`node -e 'fs.chownSync("file", 1234, 1234)'`, singleUser},

		{"cat log", noHint},
		{"ln file mount; ln $DIR/ws bpf; link . unshare", noHint},
		{`python3 -c 'import os; os.readlink("file")'`, noHint},
	})
	f.wantFromMessages([]row{
		{"io_uring_queue_init: Operation not permitted", refused},
		{"mount: /mnt: must be superuser to use mount.", refused},
		{`sudo: The "no new privileges" flag is set, which prevents sudo from running as root.`,
			Hint{Kind: NoPrivilegeGain}},

		{"sudo: unrecognized option '--nope'", noHint},
		{"sh: 1: sudo: not found", noHint},
		{"hint: try sudo: it can mount", noHint},
		{"kill: (1) - Operation not permitted", noHint},
		{"filepermissions of the mount are wrong", noHint},
	})
}

func TestRefusedSetgidBit(t *testing.T) {
	t.Parallel()
	need(t, "strace", "python3")
	f := newFixture(t)
	f.write("ws/team/file", "", 0o644)
	f.write("ws/mode.py", "import os\nos.chmod('team', 0o2775)\n", 0o644)
	// strace gives the errno that the seccomp filter would.
	f.wrapper = []string{"strace", "-f", "-o", "/dev/null", "-e", "trace=/chmod", "-e", "inject=/chmod:error=EPERM"}
	want := Hint{Kind: SetuidRefused}
	f.wantFromScripts([]row{
		{"chmod g+s team", want}, {"python3 mode.py", want}, {"touch ~/own; chmod g+s ~/own", want},
	})

	facts := f.run("chmod g+s team")
	others := map[string]uint32{f.path("ws/team"): 1234}
	for _, row := range []struct {
		host fakeHost
		want Hint
	}{
		{fakeHost{euid: 1000}, want},
		{fakeHost{euid: 0}, want},
		{fakeHost{euid: 1000, owners: others}, noHint},
		{fakeHost{euid: 0, owners: others}, noHint},
	} {
		facts.Filesystem = row.host
		f.want(facts, row.want)
	}
}

func TestOnlyRootIsToldOfCapabilities(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.write("ws/locked", "", 0o444)
	f.write("ws/private", "", 0o600)
	locked := f.run("echo > locked")
	want := Hint{Kind: NoCapabilities, Path: "$DIR/ws/locked"}

	locked.Filesystem = fakeHost{euid: 0}
	f.want(locked, want)
	locked.Filesystem = fakeHost{euid: 1000}
	f.want(locked)

	const denied = "cat: private: Permission denied"
	f.facts.Filesystem = fakeHost{euid: 0}
	f.wantFromScripts([]row{{"./locked", noHint}})
	f.wantFromMessages([]row{{denied, noHint}})
	f.facts.Filesystem = fakeHost{euid: 0, owners: map[string]uint32{f.path("ws/private"): 1234}}
	f.wantFromMessages([]row{{denied, Hint{Kind: NoCapabilities, Path: "$DIR/ws/private"}}})
}

// The loopback interface of the fixture's network namespace is down, so even 127.0.0.1 has no route.
func TestUnreachableNetwork(t *testing.T) {
	t.Parallel()
	need(t, "python3", "node")
	f := newFixture(t)
	const bash = "echo > /dev/udp/127.0.0.1/9"
	want := Hint{Kind: OnlyTCP}
	f.wantFromScripts([]row{
		{bash, want},
		{`python3 -c 'import socket; socket.socket(type=socket.SOCK_DGRAM).connect(("127.0.0.1", 9))'`, want},
		{`node -e 'dgram.createSocket("udp4").connect(9, "127.0.0.1")'`, want},

		{"echo Network is unreachable; false", noHint},
	})

	f.wantFromMessages([]row{
		{"dial udp [2001:db8::1]:123: connect: network is unreachable", want},
		{"curl: (7) Failed to connect to 192.0.2.1 port 80 after 0 ms: Couldn't connect to server", noHint},
	})

	facts := f.run(bash)
	gate := Hint{Kind: GateRefused, Text: "The gate's own."}
	facts.Network = []Hint{gate}
	f.want(facts, gate)
}
