package rootfs

import (
	"slices"
	"strings"
	"testing"
)

const (
	imagePasswd = "root:x:0:0::/root:/bin/sh\napp:x:1000:50::/srv:/bin/sh\nshort:x:5\nbad:x:-1:0::/:\n"
	imageGroup  = "root:x:0:\nstaff:x:50:\n"
)

func TestLookUpUserInAnImage(t *testing.T) {
	for text, want := range map[string]struct {
		user    User
		problem string
	}{
		"app":        {user: User{"app", "/srv", 1000, 50}},
		"1000":       {user: User{"app", "/srv", 1000, 50}},
		"app:root":   {user: User{"app", "/srv", 1000, 0}},
		"root:staff": {user: User{"root", "/root", 0, 50}},
		"7:8":        {user: User{"user7", "", 7, 8}},
		"short":      {problem: "no user"},
		"bad":        {problem: "malformed"},
		"4294967295": {problem: "no user"},
		"app:none":   {problem: "no group"},
		"app:":       {problem: "no group"},
	} {
		got, err := lookUpUser(parseTable(imagePasswd), parseTable(imageGroup), text)
		if got != want.user || (err == nil) != (want.problem == "") ||
			err != nil && !strings.Contains(err.Error(), want.problem) {
			t.Errorf("%s: got %+v and %v, want %+v", text, got, err, want)
		}
	}
}

// FuzzAccounts checks that whoever is found in an image's passwd is found again, with the new home, once cordon has
// rewritten the file.
func FuzzAccounts(f *testing.F) {
	for _, text := range []string{"app", "7:8", "root:staff", "0"} {
		f.Add(imagePasswd, imageGroup, text)
		f.Add("user7:x:9:9::/:\n", "", text)
	}
	f.Fuzz(func(t *testing.T, passwd, group, text string) {
		user, err := lookUpUser(parseTable(passwd), parseTable(group), text)
		if err != nil {
			return
		}
		user.Home = "/new"
		rewritten := parseTable(withUser(passwd, user))
		found := slices.ContainsFunc(rewritten, func(line []string) bool {
			uid, isID := parseID(line[min(idField, len(line)-1)])
			return len(line) > homeField && isID && uid == user.UID && line[homeField] == user.Home
		})
		if !found {
			t.Errorf("%+v is not in %q", user, rewritten)
		}
	})
}
