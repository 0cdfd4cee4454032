package policy

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
)

// lookUpAccount returns this process's entry in the user database, or an empty one if it has none, as in some
// containers. It avoids user.Current, which remembers a failure such as EMFILE for the life of the process.
func lookUpAccount() (user.User, error) {
	account, err := user.LookupId(strconv.Itoa(os.Getuid()))
	if errors.As(err, new(user.UnknownUserIdError)) {
		return user.User{}, nil
	}
	if err != nil {
		return user.User{}, fmt.Errorf("reading the user database: %w", err)
	}
	return *account, nil
}

// userName returns the name of this process's user. If there is none, and also with an error, it makes one up from
// the uid.
func userName() (string, error) {
	account, err := lookUpAccount()
	if account.Username == "" {
		return "user" + strconv.Itoa(os.Geteuid()), err
	}
	return account.Username, nil
}

// SystemUser returns the name of the user that this program runs as, or "user" and the uid if the user database
// gives none.
func SystemUser() string {
	name, _ := userName() // The made-up name identifies the same user, by number.
	return name
}

// findHomeDir returns $HOME, or else the home in the user database, or else a made-up one. If the database cannot be
// read it returns a made-up home with the error: loading must then fail, or it would miss the user's configuration.
func findHomeDir(env environ) (string, error) {
	usable := func(dir string) bool { return filepath.IsAbs(dir) && filepath.Clean(dir) != "/" }
	if home := env["HOME"]; usable(home) {
		return filepath.Clean(home), nil
	}
	account, err := lookUpAccount()
	if usable(account.HomeDir) {
		return filepath.Clean(account.HomeDir), nil
	}
	if err != nil {
		err = fmt.Errorf("HOME is not set, and the home directory cannot be looked up: %w", err)
	}
	return "/home/" + SystemUser(), err
}
