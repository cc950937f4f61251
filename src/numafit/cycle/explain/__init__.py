"""Why a pod waits or stands where it does. Everything here leaves the ledger as it was."""
