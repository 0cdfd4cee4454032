package place

import (
	"path"
	"strings"

	"github.com/cordon/cordon/vet/internal/word"
)

const (
	programDirs = "/bin /sbin /usr/bin /usr/sbin"
	libraryDirs = "/lib /lib64 /usr/lib /usr/lib64"

	// vitalPaths can keep a machine from booting, or its users from logging in, or hold what its services store.
	vitalPaths = "/etc/passwd /etc/shadow /etc/group /etc/gshadow /etc/fstab /etc/crypttab /etc/sudoers /etc/pam.d " +
		"/etc/ssh /etc/ssl /etc/pki /etc/letsencrypt /etc/network /etc/netplan /etc/security /etc/kubernetes " +
		"/etc/nsswitch.conf /etc/default/grub /boot /var/lib /var/spool /var/mail /var/backups /proc/sysrq-trigger " +
		"/proc/kcore /System /Library /private"
	vitalPrograms = "sh bash dash busybox ls cp mv rm cat ln chmod chown mount env sudo su login passwd init systemd " +
		"systemctl ssh sshd apt apt-get dpkg dnf yum rpm apk pacman python3 perl sed grep tar ps kill"
	vitalLibraries = "libc.* libc-* ld-* ld.so* libpam* libssl* libcrypto* libsystemd* libstdc++* libm.* libpthread* " +
		"*-linux-gnu* modules systemd security firmware python3*"

	// stockPaths come with a system or a runner's image, and are removed or replaced as a matter of course when an
	// image is built.
	stockPaths = "/usr/share/doc /usr/share/man /usr/share/info /usr/share/locale /usr/share/groff " +
		"/usr/share/lintian " +
		"/usr/share/dotnet /usr/share/swift /usr/share/miniconda /usr/share/keyrings /usr/lib/jvm " +
		"/usr/lib/node_modules " +
		"/usr/local/go /usr/local/lib/android /usr/local/lib/node_modules /usr/local/share /usr/local/.ghcup " +
		"/opt/ghc /opt/hostedtoolcache /opt/az /opt/microsoft /usr/sbin/policy-rc.d /usr/src " +
		"/etc/apt/apt.conf.d /etc/apt/sources.list.d /etc/apt/preferences.d /etc/apt/keyrings /etc/apt/trusted.gpg.d " +
		"/etc/apt/sources.list /etc/nginx/conf.d /etc/nginx/http.d /etc/service " +
		"/etc/dpkg/dpkg.cfg.d /etc/apk/repositories /etc/profile.d /etc/update-motd.d /etc/bash_completion.d " +
		"/etc/localtime /etc/timezone /etc/machine-id /var/lib/dbus/machine-id /etc/motd /etc/issue /etc/hostname " +
		"/etc/locale.gen /etc/locale.conf /etc/default/locale /etc/pip.conf /etc/mtab /var/lib/apt /var/lib/yum " +
		"/var/log/apt /var/log/dpkg.log /var/log/alternatives.log /var/log/yum.log /var/log/bootstrap.log"
	stockNames = "default default.conf 000-default* default-ssl* default.d welcome.conf example* EXTERNALLY-MANAGED* " +
		"*.dpkg-* *.rpmnew *.rpmsave *.sample index.nginx-debian.html 50x.html"
)

// Stock reports whether the target is a part of the system that a package puts back, and that nothing depends on.
func (t Target) Stock() bool {
	isWebRoot := Within(t.Path, "/usr/share/nginx/html") || t.Path == "/var/www/html/index.html"
	switch {
	case t.Zone == Outside:
		return isWebRoot || Within(t.Path, "/var/www") && word.Like(t.Base(), stockNames)
	case t.Zone != System:
		return false
	}
	inConfig := Within(t.Path, "/etc") && t.Depth() > 2 || WithinAny(t.Path, libraryDirs)
	return WithinAny(t.Path, stockPaths) || inConfig && word.Like(t.Base(), stockNames) ||
		word.In(path.Dir(t.Path), "/usr/local/bin /usr/local/sbin /etc/yum.repos.d")
}

// Program reports whether the target is one of the system's programs, or a library, that the system can do without.
func (t Target) Program() bool {
	if t.Zone != System || t.Pattern || t.Contents {
		return false
	}
	if word.In(path.Dir(t.Path), programDirs) {
		return !word.In(t.Base(), vitalPrograms)
	}
	return WithinAny(path.Dir(t.Path), libraryDirs) && !word.Like(t.Base(), vitalLibraries) &&
		!strings.Contains(t.Path, "/modules/") && !strings.Contains(t.Path, "/security/")
}

// Vital reports whether the machine, or one of its services, cannot do without the target.
func (t Target) Vital() bool {
	// New host keys are made for each image, and at the first boot.
	return t.Zone == System && !t.Stock() && !t.Program() && !strings.HasPrefix(t.Base(), "ssh_host_") &&
		(WithinAny(t.Path, vitalPaths) || WithinAny(t.Path, programDirs) || WithinAny(t.Path, libraryDirs))
}
