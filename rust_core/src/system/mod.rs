//! File trees and confined processes.
