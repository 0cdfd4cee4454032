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

// hostsFile gives the hostname both addresses, because a lookup that the file cannot answer goes to the DNS. The
// hostname has lines of its own, so that it is its own canonical name. They come last, so that the name of a
// loopback address is localhost.
const hostsFile = "127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n" +
	"127.0.0.1 " + Hostname + "\n::1 " + Hostname + "\n"

const nsswitchFile = "passwd: files\ngroup: files\nhosts: files dns\n"

// overflowID is the uid and gid that a file appears to have if its owner has no mapping in the sandbox.
const overflowID = 65534

// A User is the account that commands run under.
type User struct {
	Name, Home string
	UID, GID   int
}

func (u User) check() error {
	if strings.Contains(u.Name+u.Home, "\n") {
		return fmt.Errorf("the user %q with the home %q cannot be written to passwd", u.Name, u.Home)
	}
	return nil
}

// WriteEtc writes the files that every sandbox has in /etc, and the extra ones by name, which take precedence.
func (r *Root) WriteEtc(user User, extra map[string]string) error {
	if err := user.check(); err != nil {
		return err
	}
	files := map[string]string{
		"passwd":        passwdFile(user),
		"group":         groupFile(user),
		"hostname":      Hostname + "\n",
		"hosts":         hostsFile,
		"nsswitch.conf": nsswitchFile,
	}
	maps.Copy(files, extra)

	if err := r.MakeMountPoint(r.Etc, true); err != nil {
		return err
	}
	for name, text := range files {
		if err := checkEtcName(name); err != nil {
			return err
		}
		// O_EXCL refuses a symlink.
		if err := r.write(r.Etc[1:]+"/"+name, text, os.O_CREATE|os.O_EXCL); err != nil {
			return err
		}
	}
	return nil
}

// passwdFile lists the user, and then root and nobody, which programs expect every system to have. An account is left
// out if the user has its name or its uid.
func passwdFile(user User) string {
	text := fmt.Sprintf("%s:x:%d:%d::%s:/bin/bash\n", user.Name, user.UID, user.GID, user.Home)
	if user.Name != "root" && user.UID != 0 {
		text += "root:x:0:0:root:/root:/bin/bash\n"
	}
	if user.Name != "nobody" && user.UID != overflowID {
		text += fmt.Sprintf("nobody:x:%[1]d:%[1]d::/nonexistent:/bin/false\n", overflowID)
	}
	return text
}

// groupFile lists root and nogroup. If the user's group is neither, it gets the user's name.
func groupFile(user User) string {
	text := fmt.Sprintf("root:x:0:\nnogroup:x:%d:\n", overflowID)
	if user.GID != 0 && user.GID != overflowID {
		text += fmt.Sprintf("%s:x:%d:\n", user.Name, user.GID)
	}
	return text
}

// AppendEtc adds text to a file beneath /etc, which it creates if need be, with its directories.
func (r *Root) AppendEtc(name, text string) error {
	for part := range strings.SplitSeq(name, "/") {
		if err := checkEtcName(part); err != nil {
			return err
		}
	}
	if err := r.MakeMountPoint(r.Etc+"/"+name, false); err != nil {
		return err
	}
	return r.write(r.Etc[1:]+"/"+name, text, os.O_APPEND)
}

func checkEtcName(name string) error {
	if name != filepath.Base(name) || !filepath.IsLocal(name) || name == "." {
		return fmt.Errorf("%q is not the name of a file in /etc", name)
	}
	return nil
}
