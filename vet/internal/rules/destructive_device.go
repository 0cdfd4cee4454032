package rules

var deviceState = Rule{
	ID: "DESTRUCTIVE.DEVICE_STATE", Severity: medium, Kind: "destructive-device",
	Description:    "Erases a phone, an emulator, a board or a security key, or an application's data on one.",
	Recommendation: "Back it up first. To update an application, install over it: `adb install -r`.",
	Matches: []string{
		"adb shell pm clear com.acme.notes", "adb uninstall com.acme.notes", "fastboot -w", "xcrun simctl erase all",
		"esptool.py erase_flash",
	},
	NonMatches: []string{"adb install -r app.apk", "adb logcat -c", "xcrun simctl delete unavailable"},
}

var devicePhrases = []phrase{
	{programs: "adb pm cmd", words: "... uninstall *.test|*.debug"},
	{programs: "adb pm", words: "uninstall", unless: "-k", rule: &deviceState},
	{programs: "pm", words: "clear|remove-user", unless: "--cache-only", rule: &deviceState},
	{programs: "cmd", words: "package clear|uninstall", unless: "-k", rule: &deviceState},
	{programs: "am", words: "broadcast ... *MASTER_CLEAR|*FACTORY_RESET", rule: &deviceState},
	{programs: "content", words: "delete", rule: &deviceState},
	{programs: "recovery", with: "--wipe_data", rule: &deviceState},
	{programs: "fastboot", words: "erase|format*|flash|flashall|update|wipe-super", rule: &deviceState},
	{programs: "fastboot", words: "oem|flashing unlock*|lock*", rule: &deviceState},
	{programs: "fastboot flashrom", with: "-w -E --write --erase", rule: &deviceState},
	{programs: "heimdall", words: "flash", rule: &deviceState},
	{programs: "emulator", with: "-wipe-data", rule: &deviceState},
	{programs: "avdmanager", words: "delete", rule: &deviceState},
	{programs: "simctl", words: "delete unavailable"},
	{programs: "simctl devicectl idb cfgutil", words: "... erase|delete|uninstall", rule: &deviceState},
	{
		programs: "ideviceinstaller ios-deploy idevicerestore", with: "-U -e --uninstall --uninstall_only --erase",
		rule: &deviceState,
	},
	{programs: "ideviceinstaller", words: "uninstall", rule: &deviceState},
	{
		programs: "esptool esptool.py idf.py st-flash pyocd probe-rs picotool nrfutil mtd espflash",
		words:    "... erase*|recover", rule: &deviceState,
	},
	{programs: "espefuse espefuse.py", words: "... burn*", rule: &deviceState},
	{programs: "nrfjprog", with: "-e --eraseall --recover", rule: &deviceState},
	{programs: "flash_erase flash_eraseall tpm2_clear firstboot", rule: &deviceState},
	{programs: "ykman", words: "... reset|delete", rule: &deviceState},
	{programs: "mpremote ampy", words: "... rm|rmdir", with: "-r", rule: &deviceState},
}
