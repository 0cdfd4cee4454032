package e2e

import (
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

func TestRootHasAnAccount(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		const script = `set -e
			getent passwd root 0 | cut -d: -f1,3,4; getent group root 0 | cut -d: -f1,3
			python3 -c 'import pwd, grp; print(pwd.getpwuid(0).pw_name, grp.getgrgid(0).gr_name)'
			touch -d 2001-01-01 file; tar c --owner=root --group=root file | tar tv --numeric-owner; rm file`
		onHost := harness.Outcome{Stdout: f.OnHost(script)}
		onHost.WantEqual(t, "root's account", harness.OutcomeOf(t, f.Result("-c", script)))
	})
}

func TestLocalNamesResolveWithoutARefusal(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("ws/names.py", `import socket
print(socket.if_nameindex(), socket.getfqdn())
server = socket.create_server(("localhost", 0))
for name in "localhost", socket.gethostname(), "app.localhost", "localhost.localdomain":
    socket.create_connection((name, server.getsockname()[1])).close()
    socket.getaddrinfo(name, 80, flags=socket.AI_ADDRCONFIG)
`)
		// Node's resolve4 asks the name server, and does not read /etc/hosts.
		f.Write("ws/names.js", `const os = require("os");
require("dns").resolve4(os.hostname(), (error, found) => console.log(Object.keys(os.networkInterfaces()), found));
`)
		const script = `set -e; hostname -f; getent hosts "$(hostname)" >/dev/null; python3 names.py; node names.js`
		want := harness.Outcome{Stdout: "cordon\n[(1, 'lo')] localhost\n[ 'lo' ] [ '127.0.0.1' ]\n"}
		want.WantEqual(t, "local names", harness.OutcomeOf(t, f.Result("-c", script)))

		harness.WantHint(t, f.Result("-c", "getent hosts localhost.example"), "may not reach localhost.example")
	})
}
