package shell

import (
	"strings"
	"sync"
)

// wrapper describes a program whose arguments name another command.
// Lists are space-separated.
type wrapper struct {
	programs   string
	subcommand string // words that come first, in the form of opt.After
	valued     string // options that take a value
	skip       int    // operands before the command: a duration, a host, a container
	script     string // options whose value is shell text
	chdir      string // options that set the working directory
	inert      string // options with which no command runs
	direct     string // options with which a joined command is run with no shell
	separator  string // what stands for "--" with afterDashes
	traits     trait
}

type trait uint16

const (
	joined      trait = 1 << iota // the operands are joined, and a shell reads them
	eachScript                    // each operand is shell text of its own
	scriptOnly                    // operands are never the command
	afterDashes                   // the command follows "--", if that is there
	onlyDashes                    // and there is no command without it
	assigns                       // NAME=value operands come before the command
	stdinShell                    // with no command, a shell reads standard input
	remote                        // the command runs on another host or in a container
	privileged                    // the command runs as another user, root by default
	packaged                      // the command is a package name, which may have a version
	busy                          // the program does work of its own besides
	guess                         // the operands may be the tool's own subcommand, so the call is implied
)

const (
	containerExecOptions = "-e -u -w --env --env-file --user --workdir --detach-keys --index"
	containerRunOptions  = containerExecOptions + " -v -p -m -h -l --volume --volumes-from --mount --publish --name " +
		"--network --net --entrypoint --platform --memory --cpus --hostname --label --add-host --cap-add --cap-drop " +
		"--device --gpus --pid --ipc --pull --restart --security-opt --shm-size --tmpfs --ulimit --link --dns " +
		"--userns " +
		"-a -c --attach --expose --group-add --cidfile --log-driver --log-opt --sysctl --runtime --ip --cpuset-cpus " +
		"--cpu-shares --memory-swap --pids-limit --network-alias --health-cmd --health-interval --stop-timeout " +
		"--stop-signal --cgroupns --uts --pod"
	sshOptions = "-b -B -c -D -e -E -F -i -I -J -l -L -m -o -O -p -Q -R -S -w -W"
)

var wrappers = []wrapper{
	{
		programs: "sudo doas pkexec run0", chdir: "-D --chdir", inert: "-l -e -v -V -K --list --edit --validate",
		valued: "-a -u -g -C -p -R -r -t -T -U --user --group --prompt --host --role --type --chroot --close-from " +
			"--command-timeout --other-user",
		traits: assigns | privileged | stdinShell,
	},
	{programs: "su", valued: "-s -g -G --shell", script: "-c --command", traits: scriptOnly | privileged | stdinShell},
	{programs: "runuser", valued: "-u -s -g -G --user", script: "-c --command", traits: afterDashes | privileged},
	{programs: "gosu su-exec setuidgid", skip: 1},
	{programs: "sg", skip: 1, script: "-c", traits: joined},
	{
		programs: "env genv", valued: "-u -a -P --unset --argv0", script: "-S --split-string", chdir: "-C --chdir",
		traits: assigns,
	},
	{programs: "cross-env", traits: assigns},
	{programs: "command", inert: "-v -V"},
	{programs: "exec", valued: "-a"},
	{programs: "timeout gtimeout", valued: "-s -k --signal --kill-after", skip: 1},
	{programs: "nohup setsid unbuffer chronic busybox toybox fakeroot eatmydata caffeinate torsocks proxychains " +
		"proxychains4 tini dumb-init valgrind firejail prlimit setpriv catchsegv noglob nocorrect dbus-run-session rtk " +
		"shx winpty nocache ifne run-one run-this-one linux32 linux64 pty nq gnohup gamemoderun mangohud prime-run"},
	{programs: "systemd-inhibit systemd-cat", valued: "-t -p --what --who --why --mode --identifier --priority"},
	{
		programs: "cpulimit trickle chpst softlimit rlwrap tsp multitime daemonize",
		valued:   "-l -d -u -e -n -m -f -H -L -p -c -o",
	},
	{programs: "setarch runcon envdir s6-setuidgid", skip: 1},
	{programs: "retry", valued: "-t -d -s --times --delay --until --while", traits: afterDashes},
	{programs: "proot", valued: "-r -R -S -b -w -q", traits: afterDashes},
	{programs: "bwrap nsjail gnome-terminal", traits: afterDashes | onlyDashes},
	{programs: "xterm konsole alacritty", separator: "-e", traits: afterDashes | onlyDashes},
	{programs: "gdb", separator: "--args", traits: afterDashes | onlyDashes | busy},
	{programs: "perf", subcommand: "stat|record|trace", valued: "-e -o -F -r -p -C -x", traits: afterDashes},
	{programs: "flatpak-spawn distrobox-host-exec"},
	{programs: "pueue", subcommand: "add", valued: "-g -l -a -d --group --label --after --delay", traits: joined},
	{programs: "arch xcrun", valued: "-arch --sdk", inert: "-f --find"},
	{programs: "numactl", valued: "-N -m -C -i"},
	{programs: "sandbox-exec", valued: "-f -p -n -D"},
	{programs: "faketime", skip: 1},
	{programs: "nice gnice ionice", valued: "-n -c --adjustment --class --classdata", inert: "-p"},
	{programs: "stdbuf gstdbuf", valued: "-i -o -e --input --output --error"},
	{programs: "time gtime", valued: "-f -o --format --output"},
	{programs: "chrt taskset", skip: 1, inert: "-p"},
	{programs: "strace ltrace", valued: "-a -b -e -I -o -p -s -S -u -E -P -X --output --trace --user"},
	{programs: "xvfb-run", valued: "-n -s -f -e -p -w --server-args --server-num --auth-file --error-file"},
	{programs: "sshpass", valued: "-p -f -d -P"},
	{
		programs: "unshare nsenter",
		valued:   "-t -S -G -R --target --setuid --setgid --map-user --map-group --propagation --root",
		traits:   stdinShell,
	},
	{programs: "systemd-run", valued: "-u -p -E -M --unit --property --uid --gid --on-calendar --on-active --slice " +
		"--description --setenv --working-directory --service-type"},
	{programs: "chroot", valued: "--userspec --groups", skip: 1, traits: stdinShell},
	{programs: "flock", valued: "-w -E --timeout --wait --conflict-exit-code", skip: 1, script: "-c --command"},
	{programs: "script", script: "-c --command", traits: scriptOnly},
	{
		programs: "watch viddy hwatch", valued: "-n -q -s --interval --equexit --shotsdir --shell", direct: "-x --exec",
		traits: joined,
	},
	{programs: "cargo", subcommand: "watch", script: "-s --shell", valued: "-x -w -i -d", traits: afterDashes | busy},
	{programs: "reflex", valued: "-r -R -g -G -d", traits: afterDashes},
	{programs: "chokidar", script: "-c --command", traits: scriptOnly},
	{programs: "entr", traits: joined},
	{programs: "watchexec", valued: "-e -w -W -i -f -d -s -E --exts --watch --ignore --filter --debounce --signal " +
		"--shell --workdir --on-busy-update --stop-signal", traits: joined},
	{programs: "nodemon", script: "-x --exec", traits: scriptOnly | busy},
	{programs: "concurrently hyperfine", valued: "-n -w -r -m -M --names --warmup --runs", traits: eachScript | busy},
	{programs: "at batch", valued: "-f -q -t", inert: "-l -r -d -c", traits: scriptOnly | stdinShell},
	{programs: "screen", valued: "-S -c -p -t -T -h -s", inert: "-r -x -X -l"},
	{
		programs: "tmux", subcommand: "new|new-session|new-window|neww|split-window|splitw|run-shell|run|popup",
		valued: "-s -n -t -c -x -y -e", traits: joined,
	},
	{programs: "tmux", subcommand: "send-keys|send", valued: "-t", traits: joined | guess},
	{programs: "ip", subcommand: "netns exec", skip: 1},

	{programs: "ssh autossh", valued: sshOptions, skip: 1, inert: "-G -V -N", traits: joined | remote | stdinShell},
	{programs: "docker podman nerdctl docker-compose", subcommand: "exec", valued: containerExecOptions, skip: 1, traits: remote},
	{programs: "docker podman nerdctl", subcommand: "compose|container exec", valued: containerExecOptions, skip: 1, traits: remote},
	{programs: "docker podman nerdctl docker-compose", subcommand: "run", valued: containerRunOptions, skip: 1, traits: remote},
	{programs: "docker podman nerdctl", subcommand: "compose|container run", valued: containerRunOptions, skip: 1, traits: remote},
	{programs: "kubectl oc", subcommand: "exec|rsh|run|debug", valued: "-c -n --container --namespace --context --image", skip: 1, traits: afterDashes | remote},
	{programs: "lxc incus multipass", subcommand: "exec", skip: 1, traits: afterDashes | remote},
	{programs: "vagrant", subcommand: "ssh", script: "-c --command", traits: scriptOnly | remote},
	{programs: "gcloud", subcommand: "compute ssh", script: "--command", traits: scriptOnly | remote},
	{programs: "fly flyctl", subcommand: "ssh console", script: "-C --command", traits: scriptOnly | remote},
	{programs: "heroku railway", subcommand: "run", valued: "-a -r -s -e --app --remote", traits: joined | remote},
	{programs: "ansible", script: "-a --args", traits: scriptOnly | remote | guess},
	{programs: "pssh parallel-ssh pdsh clush", valued: "-h -H -l -p -t -w -g", traits: joined | remote},
	{programs: "devcontainer", subcommand: "exec", valued: "--workspace-folder --container-id --config", traits: remote},
	{programs: "ddev lando", subcommand: "exec", valued: "-s -d --service --dir", traits: joined | remote},
	{programs: "aws", subcommand: "ecs execute-command", script: "--command", traits: scriptOnly | remote},
	{programs: "mosh", skip: 1, traits: afterDashes | remote},
	{programs: "tsh tailscale", subcommand: "ssh", valued: sshOptions, skip: 1, traits: joined | remote},
	{programs: "minikube colima", subcommand: "ssh", valued: "-n -p --node --profile", traits: joined | remote},
	{programs: "limactl", subcommand: "shell", valued: "--workdir --shell", skip: 1, traits: remote},
	{programs: "distrobox", subcommand: "enter", traits: afterDashes | onlyDashes},
	{programs: "toolbox", subcommand: "run", valued: "-c -d -r --container --distro --release"},
	{programs: "adb", subcommand: "shell|exec-out", traits: joined | remote},

	{programs: "npx bunx pnpx", valued: "-p --package", script: "-c --call", traits: packaged},
	{programs: "npm pnpm yarn bun", subcommand: "exec|dlx|x", valued: "-p -w --package --workspace", script: "-c --call", traits: packaged},
	{programs: "npm pnpm yarn bun", subcommand: "run", traits: guess},
	{programs: "pnpm yarn", valued: "-C -F --dir --filter --cwd", traits: guess},
	{programs: "uvx", valued: "-p --from --with --python", traits: packaged},
	{
		programs: "uv poetry pipenv pdm hatch rye pipx pixi", subcommand: "run",
		valued: "-p -e --python --with --extra --group --project --directory --env-file --package --spec",
	},
	{programs: "conda mamba micromamba", subcommand: "run", valued: "-n -p --name --prefix --cwd"},
	{programs: "bundle rbenv pyenv asdf composer", subcommand: "exec"},
	{programs: "lerna", subcommand: "exec", valued: "--scope --ignore --since --concurrency", traits: joined},
	{programs: "devbox", subcommand: "run", traits: joined | guess},
	{programs: "direnv aws-vault chamber", subcommand: "exec", skip: 1, traits: afterDashes},
	{programs: "mise doppler op infisical dotenvx", subcommand: "run|exec|x", traits: afterDashes},
	{programs: "dotenv env-cmd", valued: "-e -f -v -c", traits: afterDashes},
	{programs: "wsl wsl.exe", valued: "-d -u --distribution --user --cd", traits: joined},
	{programs: "nix", subcommand: "develop|shell", separator: "-c --command", traits: afterDashes},
	{programs: "nix-shell", script: "--run --command", traits: scriptOnly},
	{programs: "git", subcommand: "submodule foreach", traits: joined},
	{programs: "git", subcommand: "bisect run", traits: busy},
	{programs: "git", subcommand: "rebase", script: "-x --exec", traits: scriptOnly | busy},
	{programs: "tar", script: "--to-command", traits: scriptOnly | busy},
}

var wrappersByProgram = sync.OnceValue(func() map[string][]*wrapper {
	index := make(map[string][]*wrapper, 2*len(wrappers))
	for i := range wrappers {
		for program := range strings.FieldsSeq(wrappers[i].programs) {
			index[program] = append(index[program], &wrappers[i])
		}
	}
	return index
})
