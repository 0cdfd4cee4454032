package rules

import (
	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/word"
)

var (
	reboot = Rule{
		ID: "SHUTDOWN.CHAINED_REBOOT", Severity: medium, Kind: "shutdown-chained",
		Description:    "Reboots or halts the machine, which ends everything that runs on it.",
		Recommendation: "Restart only the service (`systemctl restart NAME`), or let a person pick the time.",
		Matches:        []string{"sync; sudo poweroff", "reboot", "apt upgrade -y\nsystemctl reboot", "init 0", "shutdown -h now"},
		NonMatches:     []string{"shutdown -c", "last reboot", "echo reboot", "git init"},
	}
	serviceStop = Rule{
		ID: "SHUTDOWN.SERVICE_STOP", Severity: medium, Kind: "shutdown-service",
		Description:    "Stops or disables a system service or a network interface.",
		Recommendation: "Check `systemctl status NAME` first; `systemctl restart NAME` leaves it running.",
		Matches:        []string{"systemctl stop sshd", "sudo systemctl disable --now postgresql", "service nginx stop", "ip link set eth0 down"},
		NonMatches:     []string{"systemctl status sshd", "systemctl restart app", "systemctl --user stop app"},
	}
	killAll = Rule{
		ID: "SHUTDOWN.KILL_ALL", Severity: high, Kind: "shutdown-kill",
		Description:    "Kills every process, all of a user's, or one that the system depends on.",
		Recommendation: "Find the process with `pgrep -a NAME`, and end it with `kill PID`.",
		Matches:        []string{"kill -9 -1", "kill -KILL 1", "pkill -u deploy", "killall sshd", "pkill -f .", "killall5"},
		NonMatches:     []string{"kill -1 4242", "kill -9 4242", "kill -0 1", "pkill -u deploy gunicorn"},
	}
	killByName = Rule{
		ID: "SHUTDOWN.KILL_BY_NAME", Severity: low, Kind: "shutdown-kill",
		Description:    "Kills every process of a name, including those that others started.",
		Recommendation: "Keep the id of what you start (`$!`), and end it with `kill PID`.",
		Matches:        []string{"pkill -f vite", "killall node"},
		NonMatches:     []string{"pgrep node", "pkill -0 node"},
	}
)

var shutdownPhrases = []phrase{
	{programs: "reboot halt poweroff", unless: "-w --wtmp-only", rule: &reboot},
	{programs: "shutdown", unless: "-c -k --show", rule: &reboot},
	{programs: "init telinit", words: "0|1|6", rule: &reboot},
	{programs: "systemctl loginctl", words: "reboot|poweroff|halt|kexec|soft-reboot|rescue|emergency|isolate", rule: &reboot},
	{programs: "systemctl", words: "stop|disable|mask|kill", unless: "--user", rule: &serviceStop},
	{programs: "service rc-service", words: "... stop", rule: &serviceStop},
	{programs: "launchctl", words: "unload|bootout|remove|disable", rule: &serviceStop},
	{programs: "pm2 supervisorctl", words: "delete|stop all", rule: &serviceStop},
	{programs: "ip", words: "link|l set ... down", rule: &serviceStop},
	{programs: "ip", words: "route|addr|address flush", rule: &serviceStop},
	{programs: "ifconfig", words: "... down", rule: &serviceStop},
	{programs: "nmcli", words: "networking off", rule: &serviceStop},
	{programs: "ifdown", rule: &serviceStop},
	{programs: "killall5", rule: &killAll},
}

const vitalProcesses = "init systemd sshd dockerd containerd kubelet postgres mysqld mariadbd mongod launchd WindowServer . .* ^"

func (k *checker) checkKill() {
	if len(k.Args) == 0 || word.In(k.Args[0].Text, "-0 -l -L -HUP -SIGHUP -USR1 -USR2") {
		return
	}
	if k.Program == "kill" {
		// A first argument with a dash is the signal, even when it is -1.
		pids := k.Args
		if word.In(pids[0].Text, "-s -n") {
			pids = pids[min(2, len(pids)):]
		} else if opt.IsOption(pids[0].Text) {
			pids = pids[1:]
		}
		k.hit(when(word.AnyIn(pids, "-1 1 "+word.Every), &killAll))
		return
	}
	args := k.Args
	if word.Like(args[0].Text, "-KILL -TERM -INT -STOP -QUIT -SIG*") {
		args = args[1:]
	}
	parsed := opt.Spec{Valued: "-u -U -g -G -P -s -t -F --user --uid --euid --signal --pidfile"}.Parse(args)
	switch {
	case len(parsed.Operands) == 0:
		k.hit(when(parsed.Has("-u -U --user --uid --euid"), &killAll))
	case word.AnyIn(parsed.Operands, vitalProcesses) || parsed.Operand(0) == "" || parsed.Has("-v --inverse") && k.Program == "pkill":
		k.hit(&killAll)
	default:
		k.hit(&killByName)
	}
}
