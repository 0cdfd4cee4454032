package gitcopy

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

const (
	// lockWait is how long a merge waits for git's lock on a configuration file. Git holds it for a moment.
	lockWait = 500 * time.Millisecond
	// copyMode is the mode of a copied configuration.
	copyMode = unix.S_IFREG | 0o644
	// probedMode is the mode in which a second "git init" leaves the copy. To learn whether the filesystem keeps
	// modes, git flips a bit of the symlink's mode, 0777, with chmod(2), which changes the copy and not the symlink.
	// It then sets core.filemode to false.
	probedMode = unix.S_IFREG | 0o677
)

// A Judge reports whether a setting that a command has made may reach the host.
type Judge func(gitrepo.Entry) (harmless bool, err error)

// MergeConfig merges a configuration file with its copy, which it makes if there is none.
//
// An error that wraps gitrepo.ErrLocked leaves both usable, and the next merge tries again.
func (s *Store) MergeConfig(o Original, judge Judge) (Report, error) {
	m := &configMerge{Store: s, Original: o, judge: judge, copyPath: s.dir + "/" + Name(o.Path, false)}
	m.Files = []string{o.Path}
	for path := m.copyPath; len(path) >= len(s.dir); path = filepath.Dir(path) {
		m.Files = append(m.Files, path)
	}
	last, err := s.lastMerge(o)
	if err == nil {
		err = m.removeStaleLock()
	}
	if err == nil {
		err = m.read()
	}
	isCurrent := err == nil && last.Repository == o.Repository && o.Quarantined == "" && m.copy.Exists() &&
		bytes.Equal(last.Host[""], m.original) && bytes.Equal(last.Copy[""], m.copy.Data)
	if isCurrent || err != nil && !errors.Is(err, errCopyIsUnusable) {
		return m.Report, err
	}
	err = s.update(o, filepath.Dir(m.copyPath), &m.Report, m.merge)
	return m.Report, err
}

type configMerge struct {
	*Store
	Original
	Report
	judge    Judge
	copyPath string
	original []byte
	copy     hostfs.Content
}

// removeStaleLock removes a lock file that the user could not: git names it .git/config.lock, where it is not.
func (m *configMerge) removeStaleLock() error {
	_, err := m.host.Lstat(m.copyPath + ".lock")
	if err == nil && m.IsIdle() {
		return m.discard(m.copyPath + ".lock")
	}
	if hostfs.IsFailure(err) {
		return err
	}
	return nil
}

func (m *configMerge) read() (err error) {
	m.original, err = m.host.ReadFile(m.Path, gitrepo.MaxConfig)
	if err != nil {
		return aboutHost(err)
	}
	if _, ok := gitrepo.ParseConfig(string(m.original)); !ok {
		return fmt.Errorf("%w: %w", ErrUnsuitable, gitrepo.ErrSyntax)
	}
	if err := m.checkAccess(m.copyPath); err != nil {
		return err
	}
	m.copy, err = m.host.Load(m.copyPath, gitrepo.MaxConfig)
	return aboutCopy(err)
}

func (m *configMerge) merge(last record) (record, error) {
	err := m.read()
	if err != nil && !errors.Is(err, errCopyIsUnusable) {
		return record{}, err
	}
	if err != nil || last.Host == nil || !m.copy.Exists() || m.copy.IsSymlink() {
		m.WasReset = m.WasReset || last.Host != nil
		return m.start()
	}
	copied, ok := gitrepo.ParseConfig(string(m.copy.Data))
	if !ok {
		return m.startAgain()
	}

	original, lastOriginal, lastCopied := parse(m.original), parse(last.Host[""]), parse(last.Copy[""])
	toCopy := changedKeys(lastOriginal, original)
	if m.copy.Mode == probedMode {
		toCopy = append(toCopy, gitrepo.Key{Section: "core", Key: "filemode"})
	}
	toHost, err := m.keysToCopyBack(original, copied, changedKeys(lastCopied, copied), toCopy)
	if err != nil {
		return record{}, err
	}

	nextOriginal, nextCopy := m.original, m.copy.Data
	if len(toCopy) > 0 {
		nextCopy = []byte(gitrepo.EditConfig(string(nextCopy), toCopy, original.Values()))
		if err := m.rewriteCopy(nextCopy); err != nil {
			return record{}, err
		}
	}
	if len(toHost) > 0 {
		nextOriginal = []byte(gitrepo.EditConfig(string(nextOriginal), toHost, copied.Values()))
		if err := m.rewrite(m.Path, m.original, nextOriginal, (*gitrepo.Lock).Overwrite); err != nil {
			return record{}, err
		}
		for _, key := range toHost {
			m.CopiedBack = append(m.CopiedBack, key.String())
		}
	}
	return configRecord(nextOriginal, nextCopy), nil
}

// parse reads text that has been parsed before.
func parse(text []byte) gitrepo.Config {
	config, _ := gitrepo.ParseConfig(string(text))
	return config
}

func configRecord(original, copied []byte) record {
	return record{Host: map[string][]byte{"": original}, Copy: map[string][]byte{"": copied}}
}

func changedKeys(before, after gitrepo.Config) []gitrepo.Key {
	old, current := before.Values(), after.Values()
	return slices.DeleteFunc(slices.Concat(after, before).Keys(), func(key gitrepo.Key) bool {
		return slices.Equal(old[key], current[key])
	})
}

// keysToCopyBack returns those of the changed keys that go to the host, and reports the rest.
// Where the host has changed a key too, the host's value wins.
func (m *configMerge) keysToCopyBack(
	original, copied gitrepo.Config, changed, changedByHost []gitrepo.Key,
) (keys []gitrepo.Key, _ error) {
	// maxKeys keeps a command from making the host's file too large to be read.
	const maxKeys, maxGrowth = 1000, 64 << 10
	m.KeptPrivate = nil
	old, current, growth := original.Values(), copied.Values(), 0
	for _, key := range changed {
		if slices.Contains(changedByHost, key) || slices.Equal(old[key], current[key]) {
			continue
		}
		for _, value := range current[key] {
			growth += len(gitrepo.Config{key.With(value)}.String())
		}
		// A command may neither remove what it could not have set, nor turn off the host's hooks.
		mayGo := len(keys) < maxKeys && growth < maxGrowth && len(m.original)+growth < gitrepo.MaxConfig/2 &&
			key.Key != "hookspath" && !slices.ContainsFunc(old[key], func(v string) bool { return !key.With(v).Harmless() })
		for i := 0; mayGo && i < len(current[key]); i++ {
			var err error
			mayGo, err = m.judge(key.With(current[key][i]))
			if err != nil {
				return nil, err
			}
		}
		if mayGo {
			keys = append(keys, key)
		} else {
			m.KeptPrivate = append(m.KeptPrivate, key.String())
		}
	}
	return keys, nil
}

// start makes a new copy.
func (m *configMerge) start() (record, error) {
	text := m.original
	if m.Quarantined != "" {
		commands, err := m.host.ReadFile(m.Quarantined, gitrepo.MaxConfig)
		if hostfs.IsFailure(err) {
			return record{}, err
		}
		if _, ok := gitrepo.ParseConfig(string(commands)); ok && err == nil {
			text = commands
		}
	}
	// A job that is running must not find its configuration missing, so the old copy is replaced if that is possible.
	content := hostfs.Content{Mode: copyMode, Data: text}
	err := aboutCopy(m.host.Store(m.copyPath, content))
	if err == nil {
		err = m.checkAccess(m.copyPath)
	}
	if errors.Is(err, errCopyIsUnusable) {
		err = errors.Join(m.discard(m.copyPath), m.host.Store(m.copyPath, content))
	}
	return configRecord(m.original, text), err
}

// startAgain sets aside a copy that git cannot read either, and makes a new one.
func (m *configMerge) startAgain() (record, error) {
	const suffix = ".broken"
	if err := m.host.Store(m.copyPath+suffix, m.copy); err != nil {
		return record{}, aboutCopy(err)
	}
	m.WasReset, m.Broken = true, Name(m.Path, false)+suffix
	return m.start()
}

func (m *configMerge) rewriteCopy(text []byte) error {
	path := m.copyPath
	return aboutCopy(m.rewrite(path, m.copy.Data, text, func(*gitrepo.Lock, []byte) error {
		return m.host.Store(path, hostfs.Content{Mode: copyMode, Data: text})
	}))
}

// rewrite writes a file under git's lock, unless a git has changed it since it was read.
func (m *configMerge) rewrite(path string, old, text []byte, write func(*gitrepo.Lock, []byte) error) error {
	lock, err := gitrepo.TakeLock(m.host, path, lockWait)
	if err != nil {
		return err
	}
	current, err := m.host.ReadFile(path, gitrepo.MaxConfig)
	switch {
	case err != nil:
	case !bytes.Equal(current, old):
		err = fmt.Errorf("%s changed during the merge: %w", path, gitrepo.ErrLocked)
	default:
		err = write(lock, text)
	}
	return errors.Join(err, lock.Release())
}
