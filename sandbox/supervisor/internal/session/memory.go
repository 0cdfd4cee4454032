package session

import "sync"

// maxNotices is how many of the latest notices are kept.
const maxNotices = 16

// A ShellState is what one script leaves for the next: its directory, and how its exported variables differ from those
// that every command gets. A command chose all of it, so it is no more trusted than a request.
type ShellState struct {
	Dir string
	// Env has NAME=value for each variable that is new or changed, and Unset has the names of those that are gone.
	Env, Unset []string
}

// A Memory is what a session keeps from one call for the next. The zero value is empty, and is safe for concurrent use.
type Memory struct {
	mu      sync.Mutex
	shell   ShellState
	said    map[string]bool
	notices []string
}

// Shell returns the state that was last kept. The caller must not change its slices.
func (m *Memory) Shell() ShellState {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.shell
}

// KeepShell replaces the state.
func (m *Memory) KeepShell(state ShellState) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.shell = state
}

// Say records that the session's caller is told the text, and reports whether that is the first time. The text must be
// one of a fixed set, since each is kept.
func (m *Memory) Say(text string) (isFirst bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.said == nil {
		m.said = map[string]bool{}
	}
	isFirst, m.said[text] = !m.said[text], true
	return isFirst
}

// AddNotice keeps a text for the session's next command, about something that happened between calls.
func (m *Memory) AddNotice(text string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.notices = append(m.notices[max(0, len(m.notices)+1-maxNotices):], text)
}

// TakeNotices returns the notices, oldest first, and forgets them.
func (m *Memory) TakeNotices() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	notices := m.notices
	m.notices = nil
	return notices
}
