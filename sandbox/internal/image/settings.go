package image

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
)

// version is the format of an image's directory: of image.json, and of the way that rootfs is unpacked.
const version = 1

type settingsFile struct {
	Version int `json:"version"`
	Settings
}

func writeSettings(dir string, settings Settings) error {
	data, err := json.Marshal(settingsFile{version, settings})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "image.json"), data, 0o600)
}

func readSettings(dir string) (Settings, error) {
	var file settingsFile
	data, err := os.ReadFile(filepath.Join(dir, "image.json"))
	if err == nil {
		err = json.Unmarshal(data, &file)
	}
	if err == nil && file.Version != version {
		err = fmt.Errorf("it has format version %d, and this cordon reads %d", file.Version, version)
	}
	if err != nil {
		// The cause is not wrapped, since a missing image.json must not pass for a missing image.
		return Settings{}, fmt.Errorf("%s cannot be used; run \"cordon image remove %.12s\": %s",
			dir, filepath.Base(dir), err.Error())
	}
	return file.Settings, nil
}
