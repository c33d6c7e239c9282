; The Windows installer, for Inno Setup 6.3 or later. build.py defines Version and Folder.
; The program registers its own file types, so that they are defined in one place.

[Setup]
AppId=Tensorloupe
AppName=Tensorloupe
AppVersion={#Version}
DefaultDirName={autopf}\Tensorloupe
DisableProgramGroupPage=yes
PrivilegesRequired=lowest
ArchitecturesAllowed=x64compatible
ArchitecturesInstallIn64BitMode=x64compatible
OutputBaseFilename=tensorloupe-{#Version}-setup
SetupIconFile=..\resources\icons\tensorloupe.ico
UninstallDisplayIcon={app}\tensorloupe-window.exe
SolidCompression=yes
WizardStyle=modern

[InstallDelete]
Type: filesandordirs; Name: "{app}\_internal"

[Files]
Source: "{#Folder}\*"; DestDir: "{app}"; Flags: recursesubdirs ignoreversion

[Icons]
Name: "{autoprograms}\Tensorloupe"; Filename: "{app}\tensorloupe-window.exe"

[Run]
Filename: "{app}\tensorloupe.exe"; Parameters: "desktop install"; Flags: runhidden
Filename: "{app}\tensorloupe-window.exe"; Description: "Open Tensorloupe"; Flags: postinstall nowait skipifsilent

[UninstallRun]
Filename: "{app}\tensorloupe.exe"; Parameters: "desktop uninstall"; Flags: runhidden; RunOnceId: "FileTypes"
