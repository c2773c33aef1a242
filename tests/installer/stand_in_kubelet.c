// Stands in for a kubelet. Like the real one, it exits if a path that its flags name is missing.
// It also exits if its drop-ins hold the number 13579, which no check can foresee.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    for (char **flag = argv + 1; *flag; flag++) {
        if (strcmp(*flag, "--version") == 0) {
            return system("cat /etc/kubelet-version");
        }
        if (strncmp(*flag, "--config", 8) == 0 && strchr(*flag, '=') && access(strchr(*flag, '=') + 1, R_OK)) {
            fprintf(stderr, "Error: failed to load %s\n", *flag);
            return 1;
        }
    }
    if (!getenv("INVOCATION_ID") || system("grep -rqs 13579 /etc/kubeslice/kubelet.conf.d") == 0) {
        return 1;
    }
    return system("cd /var/lib/kubelet && mkdir -p device-plugins && touch device-plugins/kubelet.sock") || pause();
}
