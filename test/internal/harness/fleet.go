package harness

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

// FleetService is the name of the headless Service of a release "cordon" in the namespace "default".
const FleetService = "cordon-pods.default.svc.cluster.local"

// A Cluster plays the parts of Kubernetes that a fleet needs: DNS, and a Service. It needs [InNetworkNamespace].
type Cluster struct {
	t *testing.T
	// pods maps the ordinal of each pod that exists to the code with which DNS answers for its name.
	pods sync.Map
}

// NewCluster returns a cluster with no pod.
func NewCluster(t *testing.T) *Cluster {
	c := &Cluster{t: t}
	NameServer(t, c.answer)
	return c
}

// PodAddress returns the address of the pod with an ordinal.
func PodAddress(pod int) string { return fmt.Sprint("127.0.0.", 10+pod) }

// AddPod gives a pod its name in DNS, and its address to the headless Service.
func (c *Cluster) AddPod(pod int) { c.pods.Store(pod, dnsmessage.RCodeSuccess) }

// RemovePod undoes AddPod.
func (c *Cluster) RemovePod(pod int) { c.pods.Delete(pod) }

// FailLookups has DNS fail for a pod's name, until AddPod is called.
func (c *Cluster) FailLookups(pod int) { c.pods.Store(pod, dnsmessage.RCodeServerFailure) }

func (c *Cluster) answer(q dnsmessage.Question) (bodies []dnsmessage.ResourceBody, code dnsmessage.RCode) {
	code = dnsmessage.RCodeNameError
	for key, value := range c.pods.Range {
		pod, _ := key.(int) // The map holds nothing else.
		switch q.Name.String() {
		case fmt.Sprintf("cordon-%d.%s.", pod, FleetService):
			code, _ = value.(dnsmessage.RCode)
		case FleetService + ".":
			code = dnsmessage.RCodeSuccess
		default:
			continue
		}
		if q.Type == dnsmessage.TypeA && code == dnsmessage.RCodeSuccess {
			bodies = append(bodies, &dnsmessage.AResource{A: netip.MustParseAddr(PodAddress(pod)).As4()})
		}
	}
	return bodies, code
}

// Service returns a URL that gives each new connection to the next of the pods.
func (c *Cluster) Service(pods ...int) string {
	var next atomic.Int64
	return "http://127.0.0.1:" + TCPOrigin(c.t, func(client *net.TCPConn) {
		pod, err := net.Dial("tcp", PodAddress(pods[int(next.Add(1))%len(pods)])+":8700")
		if err != nil {
			return
		}
		// When either side has closed its connection, for whatever reason, so is the other's.
		go func() {
			_, _ = io.Copy(pod, client)
			pod.Close()
		}()
		_, _ = io.Copy(client, pod)
	}).Port
}

// A Pod is one server of a fleet. Its standard output and error go to the fixture's files "stdout" and "stderr".
type Pod struct {
	*HTTPServer
	Ordinal int
}

// StartPod adds a pod, and starts its server, which must listen on port 8700 of PodAddress.
func (c *Cluster) StartPod(ordinal int, f *Fixture, cmd *exec.Cmd) Pod {
	c.t.Helper()
	c.AddPod(ordinal)
	for name, stream := range map[string]*io.Writer{"stdout": &cmd.Stdout, "stderr": &cmd.Stderr} {
		file, err := os.OpenFile(f.Path(name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		Check(c.t, err)
		defer file.Close()
		*stream = file
	}
	before := len(f.Read("stderr"))
	Check(c.t, cmd.Start())
	c.t.Cleanup(func() {
		// The test may have ended it already.
		_ = cmd.Process.Signal(syscall.SIGINT)
		_ = cmd.Wait()
		if c.t.Failed() {
			c.t.Logf("the log of pod %d:\n%s", ordinal, f.Read("stderr")[before:])
		}
	})
	Eventually(c.t, "the pod to listen", func() bool { return strings.Contains(f.Read("stderr")[before:], "url=") })
	return Pod{&HTTPServer{f, cmd, "http://" + PodAddress(ordinal) + ":8700", &http.Transport{}}, ordinal}
}

// Project puts files in the fixture's directory rel as the kubelet does in a volume. Each is a symlink through
// "..data", which one rename points to a new directory. They are root's, and the caller's group may read them.
func (f *Fixture) Project(rel string, files map[string]string) {
	f.T.Helper()
	dir := f.Path(rel)
	Check(f.T, os.MkdirAll(dir, 0o755))
	version, err := os.MkdirTemp(dir, "..version-")
	Check(f.T, errors.Join(err, os.Chmod(version, 0o755)))
	for name, text := range files {
		path := filepath.Join(version, name)
		Check(f.T, errors.Join(os.WriteFile(path, []byte(text), 0o440), os.Chown(path, 0, f.GID)))
	}
	old, _ := os.Readlink(dir + "/..data") // The first time there is none.
	Check(f.T, os.Symlink(filepath.Base(version), dir+"/..data_tmp"))
	Check(f.T, os.Rename(dir+"/..data_tmp", dir+"/..data"))
	for name := range files {
		if !f.Exists(rel + "/" + name) {
			Check(f.T, os.Symlink("..data/"+name, filepath.Join(dir, name)))
		}
	}
	if old != "" {
		Check(f.T, os.RemoveAll(filepath.Join(dir, old)))
	}
}

// FleetToken returns the secret of the token with a name, as FleetTokens lists it.
func FleetToken(name string) string { return "cordon_made_up_for_" + name }

// FleetTokens returns a file of tokens. Each entry is a name, and after a comma any further keys.
func FleetTokens(entries ...string) string {
	text := "version: 1\ntokens:\n"
	for _, entry := range entries {
		name, _, _ := strings.Cut(entry, ",")
		text += fmt.Sprintf("  - {sha256: \"%x\", name: %s}\n", sha256.Sum256([]byte(FleetToken(name))), entry)
	}
	return text
}

// A Fleet is three servers with the sandbox API. Each has a fixture of its own, with its settings in the directory
// "etc".
type Fleet struct {
	*Cluster
	Pods  [3]Pod
	files map[string]string
}

// NewFleet starts a fleet with the files server.yaml and tokens.yaml. In any file, $POD stands for the pod's directory,
// and $NEXT for the next pod's ordinal.
func NewFleet(t *testing.T, caller Caller, files map[string]string) *Fleet {
	t.Helper()
	fleet := &Fleet{Cluster: NewCluster(t), files: map[string]string{"fleet.key": strings.Repeat("first", 7)}}
	for i := range fleet.Pods {
		f := NewFixture(t, caller)
		f.Env = append(f.Env,
			"CORDON_CONFIG="+f.Path("etc/server.yaml"), "CORDON_SERVER_TOKENS_FILE="+f.Path("etc/tokens.yaml"),
			"CORDON_SERVER_FLEET_KEY_FILE="+f.Path("etc/fleet.key"), "CORDON_SERVER_FLEET_SERVICE="+FleetService,
			fmt.Sprint("CORDON_SERVER_FLEET_POD=cordon-", i), "CORDON_SERVER_FLEET_PORT=8701",
			"CORDON_SERVER_FLEET_WORKSPACES="+f.Mkdir("workspaces"))
		fleet.Pods[i].HTTPServer = &HTTPServer{Fixture: f}
	}
	fleet.Update(files)
	for i := range fleet.Pods {
		fleet.Start(i)
	}
	return fleet
}

// Update changes some of every pod's files.
func (fleet *Fleet) Update(files map[string]string) {
	maps.Copy(fleet.files, files)
	for i, pod := range fleet.Pods {
		own := map[string]string{}
		placeholders := strings.NewReplacer("$POD", pod.Dir, "$NEXT", fmt.Sprint((i+1)%len(fleet.Pods)))
		for name, text := range fleet.files {
			own[name] = placeholders.Replace(text)
		}
		pod.Project("etc", own)
	}
}

// Start starts a pod's server, with the state that it had.
func (fleet *Fleet) Start(pod int) {
	fleet.t.Helper()
	f := fleet.Pods[pod].Fixture
	fleet.Pods[pod] = fleet.StartPod(pod, f, f.ServeCommand(
		"--http", PodAddress(pod)+":8700", "--sandbox-api", "--watch", "--audit-stdout", "--drain", Timeout.String()))
}

// Via returns the sandbox as it is reached through another server.
func (sb APISandbox) Via(s *HTTPServer) *APISandbox {
	sb.server = s
	return &sb
}
