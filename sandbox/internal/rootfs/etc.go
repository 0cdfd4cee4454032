package rootfs

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
)

// Hostname is the name of every sandbox.
const Hostname = "cordon"

// A User is the one account in a sandbox's /etc/passwd, besides nobody.
type User struct {
	Name, Home string
	UID, GID   int
}

// WriteEtc writes the files that every sandbox has in /etc, and the extra ones by name, which take precedence.
func (r *Root) WriteEtc(user User, extra map[string]string) error {
	if strings.Contains(user.Name+user.Home, "\n") {
		return fmt.Errorf("the user %q with the home %q cannot be written to passwd", user.Name, user.Home)
	}
	// Files whose owner has no mapping in the sandbox appear to belong to 65534.
	files := map[string]string{
		"passwd": fmt.Sprintf("%s:x:%d:%d::%s:/bin/bash\n", user.Name, user.UID, user.GID, user.Home) +
			"nobody:x:65534:65534::/nonexistent:/bin/false\n",
		"group":         fmt.Sprintf("%s:x:%d:\nnogroup:x:65534:\n", user.Name, user.GID),
		"hostname":      Hostname + "\n",
		"hosts":         "127.0.0.1 localhost " + Hostname + "\n::1 localhost ip6-localhost\n",
		"nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
	}
	maps.Copy(files, extra)

	if err := r.ensure("etc", true); err != nil {
		return err
	}
	for name, text := range files {
		if err := checkEtcName(name); err != nil {
			return err
		}
		// O_EXCL refuses a symlink.
		if err := r.write("etc/"+name, text, os.O_CREATE|os.O_EXCL); err != nil {
			return err
		}
	}
	return nil
}

// AppendEtc adds text to a file in /etc, which it creates if need be.
func (r *Root) AppendEtc(name, text string) error {
	if err := checkEtcName(name); err != nil {
		return err
	}
	if err := r.MakeMountPoint("/etc/"+name, false); err != nil {
		return err
	}
	return r.write("etc/"+name, text, os.O_APPEND)
}

func checkEtcName(name string) error {
	if name != filepath.Base(name) || !filepath.IsLocal(name) || name == "." {
		return fmt.Errorf("%q is not the name of a file in /etc", name)
	}
	return nil
}
