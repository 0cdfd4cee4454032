package source

import (
	"archive/tar"
	"bytes"
	"net/http"
	"strings"
	"testing"
)

func TestParseReference(t *testing.T) {
	t.Chdir("/")
	for text, want := range map[string]string{
		"debian":                        "index.docker.io/library/debian:latest",
		"docker.io/library/debian:12":   "index.docker.io/library/debian:12",
		"localhost:5000/app":            "localhost:5000/app:latest",
		"oci:srv/../img/":               "oci:/img",
		"docker-archive:a.tar:app:1":    "docker-archive:/a.tar:app:1",
		"":                              "",
		"oci:":                          "",
		"./layout":                      "",
		"https://registry.test/app":     "",
		"Debian":                        "",
		"app@sha256:12":                 "",
		"oci:/srv/\x1b[2J":              "",
		"registry.test/app/../other:v1": "",
	} {
		ref, err := ParseReference(text)
		if (err != nil) != (want == "") || err == nil && ref.String() != want {
			t.Errorf("%q gives %v, %v; want %q", text, ref, err, want)
		}
	}
}

// The store lists and removes a reference by its full form.
func FuzzReference(f *testing.F) {
	for _, seed := range []string{"debian:12", "oci:dir:tag", "a.test/b:c@sha256:" + strings.Repeat("0", 64)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ref, err := ParseReference(text)
		if err != nil {
			return
		}
		again, err := ParseReference(ref.String())
		if err != nil || again.String() != ref.String() {
			t.Errorf("%q gives %q, and that gives %q, %v", text, ref, again, err)
		}
	})
}

func FuzzArchive(f *testing.F) {
	var seed bytes.Buffer
	writer := tar.NewWriter(&seed)
	err := writer.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: "manifest.json", Linkname: "manifest.json"})
	if err != nil {
		f.Fatal(err)
	}
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, archive []byte) {
		table, err := listMembers(bytes.NewReader(archive))
		if err != nil {
			return
		}
		for name := range table {
			content, err := table.read(name, 1<<20)
			if err == nil && !bytes.Contains(archive, content) {
				t.Errorf("%q has content from outside the archive", name)
			}
		}
	})
}

func TestPlainHTTPIsOnlyForLoopbackAndListedHosts(t *testing.T) {
	for host, want := range map[string]bool{
		"127.0.0.1:5000": true, "[::1]:5000": true, "localhost": true, "listed.test:5000": true,
		"listed.test": false, "10.0.0.1:5000": false, "localhost.evil.test": false,
	} {
		transport := newTransport(host, Options{PlainHTTP: []string{"listed.test:5000"}})
		request, err := http.NewRequest(http.MethodGet, "http://"+host, nil)
		if err != nil || transport.allowsPlain(request.URL) != want {
			t.Errorf("%s: want %v (%v)", host, want, err)
		}
	}
}
