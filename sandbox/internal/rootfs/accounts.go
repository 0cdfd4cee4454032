package rootfs

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// The fields of a line of passwd. A line of group has its name and its id in the same places.
const (
	nameField = 0
	idField   = 2
	gidField  = 3
	homeField = 5
)

// A table is the lines of passwd or group, each split into its fields.
type table [][]string

func parseTable(text string) (t table) {
	for line := range strings.Lines(text) {
		t = append(t, strings.Split(strings.TrimSuffix(line, "\n"), ":"))
	}
	return t
}

// find returns the first line that has at least that many fields, and the value in one of them, or nil.
func (t table) find(fields, field int, value string) []string {
	i := slices.IndexFunc(t, func(line []string) bool { return len(line) >= fields && line[field] == value })
	if i < 0 {
		return nil
	}
	return t[i]
}

func (t table) String() string {
	var text strings.Builder
	for _, line := range t {
		text.WriteString(strings.Join(line, ":") + "\n")
	}
	return text.String()
}

// parseID accepts the ids that a user namespace can be given.
func parseID(text string) (int, bool) {
	id, err := strconv.ParseUint(text, 10, 31)
	return int(id), err == nil
}

// LookUpUser finds an account in the image. The text has the form of an image's USER: a name or a uid, and after a
// colon perhaps a group's name or a gid. A uid need not be in the image. It then gets a made-up name, a gid of the same
// number, and no home.
func (t Tree) LookUpUser(text string) (User, error) {
	passwd, err := t.ReadFile("/etc/passwd")
	if err != nil {
		return User{}, err
	}
	group, err := t.ReadFile("/etc/group")
	if err != nil {
		return User{}, err
	}
	return lookUpUser(parseTable(passwd), parseTable(group), text)
}

func lookUpUser(passwd, group table, text string) (User, error) {
	name, groupName, hasGroup := strings.Cut(text, ":")
	uid, isNumber := parseID(name)
	line := passwd.find(homeField+1, nameField, name)
	if isNumber {
		line = passwd.find(homeField+1, idField, strconv.Itoa(uid))
	}
	var user User
	switch {
	case line != nil:
		uid, isUID := parseID(line[idField])
		gid, isGID := parseID(line[gidField])
		if !isUID || !isGID || line[nameField] == "" || strings.Contains(line[nameField]+line[homeField], "\x00") {
			return User{}, fmt.Errorf("the image's /etc/passwd has a malformed line for the user %q", name)
		}
		user = User{Name: line[nameField], Home: line[homeField], UID: uid, GID: gid}
	case name == "root", isNumber && uid == 0:
		user = User{Name: "root"}
	case isNumber:
		user = User{Name: fmt.Sprint("user", uid), UID: uid, GID: uid}
	default:
		return User{}, fmt.Errorf("the image has no user %q; name one that it has, or give a uid such as 1000", name)
	}
	if !hasGroup {
		return user, nil
	}
	id := groupName
	if line := group.find(idField+1, nameField, groupName); line != nil {
		id = line[idField]
	} else if groupName == "root" {
		id = "0"
	}
	gid, isGID := parseID(id)
	if !isGID {
		return User{}, fmt.Errorf("the image has no group %q", groupName)
	}
	user.GID = gid
	return user, nil
}

// withUser returns the image's passwd with the user's home in the user's line, which it adds if need be.
func withUser(text string, user User) string {
	if text == "" {
		return passwdFile(user)
	}
	passwd := parseTable(text)
	i := slices.IndexFunc(passwd, func(line []string) bool {
		return len(line) > homeField && line[nameField] == user.Name && line[idField] == strconv.Itoa(user.UID)
	})
	if i < 0 {
		return passwd.String() + fmt.Sprintf("%s:x:%d:%d::%s:/bin/sh\n", user.Name, user.UID, user.GID, user.Home)
	}
	passwd[i][homeField] = user.Home
	return passwd.String()
}

// withGroup returns the image's group with a line for the user's gid.
func withGroup(text string, user User) string {
	if text == "" {
		return groupFile(user)
	}
	group := parseTable(text)
	if group.find(idField+1, idField, strconv.Itoa(user.GID)) != nil {
		return text
	}
	return group.String() + fmt.Sprintf("group%[1]d:x:%[1]d:\n", user.GID)
}
