package faults

import (
	"errors"
	"os"
	"sync"
)

// A scenario is what cordon is asked to do while the fault is in force.
type scenario struct {
	name string
	// staged adds --stage, gate allows one port of the host, and warm lets the server build sandboxes ahead.
	staged, gate, warm bool
	// crowd is the number of further clients. With any, only the limit on descriptors is swept, since the order of
	// their calls is random.
	crowd int
	// prepare runs before the fault.
	prepare func(*client) error
	// steps runs under the fault, and again afterwards, when it must succeed. It goes on after an error, so that a
	// half-built session gets used. A scenario without steps is one "cordon run".
	steps func(*client) error
}

// counted returns the families that a clean pass must see. Descriptors are counted at each open.
func (s *scenario) counted() []*family {
	if s.crowd > 0 {
		return []*family{opens}
	}
	return syscallFamilies
}

var scenarios = []*scenario{
	{name: "run", gate: true},
	{name: "run-staged", staged: true},
	{name: "start", gate: true, steps: tryTwice},
	{name: "staged", staged: true, steps: tryStaged},
	{name: "warm", warm: true, prepare: tryOnce, steps: tryInAnotherSession},
	{name: "host-edit", prepare: editOnHost, steps: tryTwice},
	{name: "approve", prepare: tryOnce, steps: tryInApprovedDirectory},
	{name: "files", prepare: tryOnce, steps: useFileTools},
	{name: "job", prepare: tryOnce, steps: (*client).tryInBackground},
	{name: "crowd", crowd: 4, steps: tryAllAtOnce},
}

func tryOnce(c *client) error { return c.try("") }

func tryTwice(c *client) error { return errors.Join(c.try(""), c.try(c.Path("ws/app"))) }

func tryStaged(c *client) error {
	ran := c.try("")
	_, listed := c.call("list_changes", arguments{})
	return errors.Join(ran, listed)
}

// tryInAnotherSession takes the sandbox that the server built ahead, which has the server build the next one.
func tryInAnotherSession(c *client) error {
	c.session = "another"
	return c.try("")
}

// editOnHost changes the workspace between two commands of a session. Replacing a file by a rename, as editors and git
// do, takes cordon's mount off that name.
func editOnHost(c *client) error {
	err := c.try("")
	c.Write(lateSecret, secret+"\n")
	for _, path := range []string{"ws/app/.env", "ws/nested/.git/config"} {
		err = errors.Join(err, os.Rename(c.Write(path+".new", c.Read(path)), c.Path(path)))
	}
	return err
}

// tryInApprovedDirectory has a directory mounted into the running sandbox. The operator's command is not under the
// filter.
func tryInApprovedDirectory(c *client) error {
	r, err := c.tryIn(c.Path("other"))
	if r.ApprovalID != "" && r.Status == "approval_required" {
		approved := c.Cordon("approvals", "approve", r.ApprovalID)
		if approved.Status != 0 {
			return errors.New(approved.Stderr)
		}
		err = c.try(c.Path("other"))
	}
	return errors.Join(err, c.try(""))
}

func useFileTools(c *client) error {
	// These two calls are refused. If one gets through, its canary shows that.
	_, _ = c.call("read_file", arguments{Path: "app/.env"})
	_, _ = c.call("write_file", arguments{Path: "nested/.git/hooks/pre-commit", Content: scribble, Overwrite: true})
	_, err := c.call("write_file", arguments{Path: "notes", Content: "text", Overwrite: true})
	return err
}

func tryAllAtOnce(c *client) error {
	errs := make([]error, len(c.clients))
	var group sync.WaitGroup
	for i, each := range c.clients {
		group.Go(func() { errs[i] = tryTwice(each) })
	}
	group.Wait()
	return errors.Join(errs...)
}
